"""Tests the reading of programs' output. Shell scripts stand in for the three AMD tools."""

import pytest

from tests.gpu_runner.programs.described import CK_TILE_KERNEL, instance, outcomes, program, script
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.targets import BUILT_IN_TARGETS

REGEX = {"output": '"regex"', "time": r"'took (\S+) ms'", "unit": '"ms"'}
NESTED = {"time": '"perf.seconds"', "unit": '"s"'}


def time_or_failure(outcome):
    return outcome.time_us if outcome.status == "ok" else f"{outcome.status}: {outcome.reason}"


def check(outcome, expected):
    if isinstance(expected, str):
        assert str(time_or_failure(outcome)).startswith(expected)
    else:
        assert time_or_failure(outcome) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "printed", "then", "expected"),
    [
        ({}, 'hello {x}\n{\n "time_us": [3, 9, 4]\r\n}', "", 4),
        (NESTED, '{"perf": {"seconds": 2e-5}}', "", 20),
        (REGEX, "took 1.5 ms\n\x1b[1mtook 2.5 ms\x1b[0m\n0 tests failed", "", 2000),
        ({}, '{"time_us": 3, "status": "wrong", "error": "at 0"}', "", "wrong: at 0"),
        ({}, '{"time_us": 3, "correct": false}', "", "wrong"),
        ({}, '{"time_us": 3, "status": "broken"}', "", "crashed"),
        ({}, '{"time_us": 3}', "echo Verification failed >&2", "wrong: Verification failed"),
        (REGEX, "SKIPPED: too large", "", "skipped: SKIPPED: too large"),
        ({"failures": "{ unsupported = 'no can do' }"}, "no can do", "exit 1", "unsupported"),
        ({}, '{"time_us": 3}', "exit 2", "crashed: the program ended with exit status 2"),
        ({}, "oops", "kill -SEGV $$", "crashed: the program ended with SIGSEGV: oops"),
        ({}, "usage: bench", "", "crashed: the program printed no time: usage: bench"),
        ({}, '{"time_us": 3}', "(while echo; do sleep 0.3; done) &", 3),
        ({}, '{"time_us": 3}', "exec yes", "crashed: the program ended with SIGTERM: it was"),
        ({}, '{"time_us": 0}', "", "crashed: the program printed no positive time"),
        ({}, '{"time_us": true}', "", "crashed: its output cannot be read"),
        (REGEX, "took nan ms", "", "crashed: the program printed no positive time"),
    ],
)
def test_json_and_regex_output(tmp_path, settings, printed, then, expected):
    (tmp_path / "printed").write_text(f"{printed}\n")
    script(tmp_path / "bench", f"cat printed; {then}")
    check(*outcomes(program(tmp_path, **settings), [instance(x=1)]), expected)


CK_TILE_RESULT = """
for word; do eval "$(echo "${word#-}")"; done
# With no padding, the tile of 128x128x32 must divide n and k.
if [ $((n % 128 + k % (32 * split_k))) != 0 ]; then
    echo 'Benchmark failed: Wrong! Arguments not supported!' >&2; exit
fi
# C is never cleared between launches, so the slices of a split pile up.
if [ $split_k != 1 ]; then echo 'Verification failed, skip kernel: x'; exit; fi
cat <<END
{
 "name": "${0##*/benchmark_}",
 "problem": {
   "split_k":$split_k, "m":$m, "n":$n, "k":$k, "stride_a":$k, "stride_b":$k, "stride_c":$n,
   "dtype_a":"fp16", "dtype_b":"fp16", "dtype_acc":"fp32", "dtype_c":"fp16",
   "layout_a":"RowMajor", "layout_b":"ColumnMajor", "layout_c":"RowMajor"
},
 "perf_result": { "latency(ms)": 0.00, "tflops(TFlops)": 8.39, "bandwidth(GB/s)": 114.69 }
}
END
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CK_TILE_RESULT, 4.0),
        ("echo Verification failed, skip kernel: x; echo Benchmark failed: Empty >&2", "wrong"),
        ("echo 'Benchmark failed: Wrong! Arguments not supported!' >&2", "unsupported"),
        (CK_TILE_RESULT.replace('"m":$m', '"m":7'), "unsupported: the program timed"),
    ],
    ids=["timed", "wrong", "refused", "another problem"],
)
def test_ck_tile(tmp_path, text, expected):
    provider = program(tmp_path, {}, preset='"ck_tile"', version='"1"')
    name = "fp16_rcr_compv3_cshuffle_intrawave_False_False_False_True_128x128x32_1x4x1_16x16x16"
    script(tmp_path / "bin" / f"benchmark_gemm_universal_{name}", text)
    check(*outcomes(provider, [instance(**CK_TILE_KERNEL, split_k=1)]), expected)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201"])
def test_ck_tile_offers_only_what_ck_builds_and_passes(tmp_path, target):
    family = program(tmp_path, {}, preset='"ck_tile"', version='"1"').family

    def configs(layout, sizes):
        return family.configs(
            parse_problem(f"gemm:fp16:{layout}:{sizes}"), BUILT_IN_TARGETS[target]
        )

    offered = configs("rcr", "7x768x384")
    assert {config.split_k for config in offered} == {1}
    assert all(768 % c.tile[1] == 384 % c.tile[2] == 0 for c in offered)
    assert not {side for config in offered for side in config.tile} & {96, 192}
    assert (
        not configs("rcr", "8x384x384") + configs("rcr", "8x768x64") + configs("ccr", "7x768x384")
    )


CKPROFILER = """
echo "$@" >> calls
echo "a_m_k: dim 2, lengths {$8, ${10}}, strides {${11}, 1}"
echo "b_k_n: dim 2, lengths {${10}, $9}, strides {1, ${12}}"
echo "c_m_n: dim 2, lengths {$8, $9}, strides {${13}, 1}"
kernel="DeviceGemmXdlUniversal<Default, RCR> BlkSize: 256, BlkTile:"
perf() { echo "Perf: $1 ms, 1 TFlops, 1 GB/s, $kernel $2, KBatch $3"; }
echo "$kernel 256x256x32 does not support this problem"
# Decimal inputs, summed in slices of fp16, miss a tolerance that ignores the split.
rounding() { [ $1 = 1 ] || [ $2 = 1 ] || echo "Error: Incorrect results! out[0] != ref[0]" >&2; }
rounding $5 ${14}
perf 0.03 128x128x64 ${14}
rounding $5 ${14}
perf 0.02 128x64x64 ${14}
echo "Error: Incorrect results! out[7] != ref[7]: 1 != 2" >&2
perf 0.01 16x64x128 ${14}
exit 1
"""


def test_ckprofiler_runs_once_for_all_its_kernels(tmp_path):
    script(tmp_path / "ckProfiler", CKPROFILER)
    provider = program(tmp_path, {}, preset='"ckprofiler"', axes="{ tile_m = [16, 32, 128, 256] }")
    expected = {128: 20, 16: "wrong", 256: "unsupported: ckProfiler", 32: "unsupported: the"}
    found = outcomes(provider, [instance(tile_m=tile_m, split_k=2) for tile_m in expected])
    for pair in zip(found, expected.values(), strict=True):
        check(*pair)
    calls = (tmp_path / "calls").read_text()
    assert calls == "gemm_universal 1 1 1 1 0 1 128 256 512 512 512 256 2 5 20 512\n"
    check(*outcomes(program(tmp_path, {}, preset='"ckprofiler"'), [instance(split_k=4)]), 20)


# --version prints, but does not end the program, which then misses --length unless given --help.
ROCFFT_BENCH = """
if [ $1 = --version ]; then
    echo version 1.0.32
    [ "$2" = --help ] && echo rocfft-bench command line options && exit 0
    echo --length is required >&2; exit 106
fi
echo "Token: $2"
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Execution gpu time: 0.09 0.02 0.03 ms", 30),
        ("SKIPPED: Problem size (9) raw data too large for device.", "skipped: Problem size"),
        ("", "crashed"),
    ],
)
def test_rocfft_bench(tmp_path, line, expected):
    script(tmp_path / "rocfft-bench", f'{ROCFFT_BENCH}echo "{line}"')
    provider = program(tmp_path, {}, preset='"rocfft_bench"')
    assert provider.version("hip") == "1.0.32"
    check(*outcomes(provider, [instance(Fft.of((8, 64), real=True).key)]), expected)
