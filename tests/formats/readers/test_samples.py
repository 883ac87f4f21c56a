"""Reads real files from other projects. They are not in this repository, so these may skip."""

from pathlib import Path

import pytest

from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.results import NotResultsError

SAMPLES = Path(__file__).parents[4] / "shared" / "samples"

pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason="the sample files are not here")

# A file; its timings, failures and omitted rows; then its first timing's problem, tile,
# split and time.
EXPECTED = """
aiter-tuned-csv/a8w8_block*   1510 0 0      fp8:rcr:1x512x6144         16x64x256   8  6.2284
aiter-tuned-csv/dsv4*         1031 0 0      bf16:rcr:1x64x7168         16x64x128   8  4.6345
aiter-tuned-csv/a8w8_tuned*   26 0 0        int8:rcr:1x1280x8192       16x64x512   1  19.5424
tensile-csv/mi250x*           5382 0 0      fp16:ccc:1104x1335x4608    64x256x16   1  302.47
tensile-client-log/*          2513 0 0      bf16:crc:8192x10240x8192   256x256x32  1  1497.79
ckprofiler-log/gemm_f16*      102 1 1       fp16:rrr:49152x3072x768    256x128x32  1  1899.04
ckprofiler-log/gemm_splitk*   14 0 0        fp16:rrr:8192x8192x8192    512x16x32   2  17085.3
ckprofiler-log/gemm_univ*     9 2 2         bf16:rcr:32x512x7168       16x64x128   1  41.2
ckprofiler-conv-log/*         4 1 0         batch=128:in=192:out=256   128x128x32  1  6412
ck-tile-engine-results/*.csv  5 0 0         fp16:rcr:128x1280x8192     128x128x64  1  87.4
ck-tile-engine-results/*.log  5 0 0         fp16:rcr:128x1280x8192     128x128x64  1  87.41
hipblaslt-bench-output/read*  3 0 0         fp32:ccc:128x128x128       -           -  10.4
hipblaslt-bench-output/mi3*   1 0 0         bf16:rcc:1024x4096x4096    128x128x128 1  59.5638
rocblas-bench-output/*        64 0 0        fp32:crc:512x512x512       -           -  22.4
tunableop-csv/*               346 1 0       fp16:rcc:32000x64x8192     -           -  182
miopen-find-db/*              11973 0 25819 batch=16:in=512:out=1000   -           -  38.488
rocfft/*.dat                  3 0 0         len_4096_single_ip         -           -  33.1
rocfft/*.log                  1 0 0         len_4096_single_ip         -           -  33.1
"""


@pytest.mark.parametrize("row", EXPECTED.strip().splitlines(), ids=lambda row: row.split()[0])
def test_results(row):
    pattern, *counts, problem, tile, split, time_us = row.split()
    (path,) = SAMPLES.glob(pattern)
    results = read_results(path, ReadOptions())
    timed = results.frame.filter(status="ok")
    found = len(timed), len(results.frame) - len(timed), sum(results.omitted.values())
    assert found == tuple(map(int, counts))
    assert results.frame["fault"].is_null().all()
    first = timed.row(0, named=True)
    assert problem in first["problem"]
    assert ("{tile_m}x{tile_n}x{tile_k}".format(**first) if first["tile_m"] else "-") == tile
    assert str(first["split_k"] or "-") == split
    assert first["time_us"] == pytest.approx(float(time_us), rel=1e-4)


def test_files_of_other_kinds():
    folders = "*-commands", "*-config", "*-json", "*-profile-*", "*-untuned-*", "*-cache", "shape-*"
    for path in (path for folder in folders for path in SAMPLES.glob(f"{folder}/*")):
        with pytest.raises(NotResultsError):
            read_results(path, ReadOptions())
