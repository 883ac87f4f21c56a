"""Files from other projects, which are not in this repository."""

from pathlib import Path

import pytest

from tilewright.formats.problems import ReadOptions
from tilewright.formats.shapes import read_shapes

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the sample files")


@pytest.mark.parametrize(
    ("pattern", "calls", "first"),
    [
        ("aiter-untuned-csv/a8w8*", 66, "gemm:int8:rcr:1x1280x8192:"),
        ("aiter-untuned-csv/dsv4*", 791, "gemm:bf16:rcr:1x64x7168"),
        ("hipblaslt-commands/*", 20, "gemm:fp32:rcc:1x200x24:batch=800"),
        ("rocblas-commands/*", 1680, "gemm:fp32:ccc:2048x1139x512"),
        ("rocblas-profile-yaml/*", 36456, "gemm:fp32:crc:64x512x512:batch=128"),
        ("shape-lists/deep*", 160, "gemm:fp16:rcr:35x700x2048"),
        ("shape-lists/llm*", 137166, "gemm:bf16:crc:14x128x512"),
        ("miopen-commands/resnet50.txt", 20, "conv_bwd_weight:fp32:batch=128:in=1024:out=2048"),
        ("miopen-commands/*FP16*", 46, "conv_bwd_weight:fp16:batch=256"),
    ],
)
def test_sample(pattern, calls, first):
    (path,) = SAMPLES.glob(pattern)
    entries = read_shapes(path, ReadOptions()).entries
    assert sum(weight for _, weight in entries) == calls
    assert entries[0][0].key.startswith(first)
