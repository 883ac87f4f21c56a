import pytest

from tests.formats.readers.printed import TILE_CSV, TILE_NAME, tile_json
from tilewright.core.instances import parse_config
from tilewright.formats.tool_output import ck_tile

FAILED = f"Verification failed, skip kernel: {TILE_NAME}\nBenchmark failed: Empty instances"


@pytest.mark.parametrize(
    "text",
    [
        TILE_CSV,
        TILE_CSV.replace(",", ";").replace(".0", ",0"),
        f"The verification result is:correct\n{tile_json()}",
        f"[{tile_json(indent=None)}]",
        tile_json(f"{{\n{TILE_NAME}\n}}").replace("\\n", "\n"),
    ],
)
def test_each_form_gives_the_same(read, text):
    frame = read(text).frame
    assert frame.select("problem", "family", "time_us", "fault").rows() == [
        ("gemm:fp16:rcr:100x200x500", "ck_tile_gemm", 4.0, None)
    ]
    axes = parse_config(frame["config"][0]).axes
    wanted = {"tile_n": 32, "warp_tile_k": 32, "pipeline": "mem", "pad_n": False, "split_k": 3}
    assert wanted.items() <= axes.items()


def test_the_csv_names_its_device_and_version(read):
    assert read(TILE_CSV).frame.select("arch", "version").rows() == [("gfx950", "rocm-6.4.1")]


@pytest.mark.parametrize(
    ("problem", "figures", "time_us", "stated"),
    [
        ({"m": 1, "n": 8, "k": 8}, (0.0, 0.0, 0.04), 4, None),  # only the GB/s has a digit
        ({}, (4.0, 5.0, 85.0), 4000, 5),  # the figures disagree, which validation must see
    ],
)
def test_the_finest_figure_gives_the_time(read, problem, figures, time_us, stated):
    frame = read(tile_json(figures=figures, **problem)).frame
    assert frame.select("time_us", "stated_tflops").rows() == [(time_us, stated)]


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        (FAILED, "wrong"),
        ("Benchmark failed: Wrong! Arguments not supported! Skipping gemm!", "unsupported"),
        ("Benchmark failed: hipErrorOutOfMemory", "crashed"),
        (f"{tile_json()}\n{FAILED}", "ok wrong"),
        (f"Launching kernel with args:\n{tile_json()}\n{FAILED}", "wrong"),
    ],
)
def test_failures_that_exit_0(text, statuses):
    assert " ".join(reading.status for reading in ck_tile.parse(text.splitlines())) == statuses


def test_a_failure_is_stored_if_its_problem_is_known(read):
    results = read(tile_json(), FAILED, "Shape 2: M=1 N=2 K=3 dtype=fp16", FAILED)
    assert results.frame.select("problem", "status").row(1) == ("gemm:fp16:rcr:1x2x3", "wrong")
    assert results.omitted == {"failures that name no problem": 1}


def test_a_summary_is_not_read_twice(read):
    results = read(tile_json(), f"The best kernel instance is: {tile_json()}")
    assert (len(results.frame), results.omitted) == (1, {"repeats of a winner": 1})


def test_other_ops(read):
    results = read(
        tile_json(TILE_NAME.replace("gemm", "gemm_preshuffle"), dtype_a="fp8", dtype_b="fp8"),
        tile_json(TILE_NAME.replace("gemm", "gemm_multi_d"), dtype_d0="fp16"),
        tile_json(TILE_NAME.replace("gemm", "gemm_bquant")),
        tile_json(structured_sparsity=True),
        tile_json()[:-50],
    )
    assert results.frame["problem"].to_list()[:2] == [
        "gemm_preshuffle:fp8:rcr:100x200x500:out=fp16",
        "gemm_multi_d:fp16:rcr:100x200x500:d=1",
    ]
    assert "missing" in results.frame["fault"][2]
    assert sum(results.omitted.values()) == 2
