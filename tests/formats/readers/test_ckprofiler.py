import pytest

from tests.formats.readers.printed import (
    CK_CONV,
    CK_CONV_TENSORS,
    CK_ERROR,
    CK_PLAIN,
    CK_TENSORS,
    CK_UNIVERSAL,
    ck_best,
    ck_conv_perf,
    ck_perf,
)
from tilewright.formats.tool_output.ckprofiler_problems import tile_axes

SPLIT_K = "GemmXdlSplitKCShuffle_Default_RCR_B256_Vec8x1x4_32x64x4x8"


def test_a_block(read):
    unsupported = f"{CK_UNIVERSAL} does not support this problem"
    lines = CK_TENSORS, ck_perf(split=1), ck_perf(split=19, ms=0.02), unsupported, ck_best(split=1)
    results = read(*lines)
    assert results.frame.select("line", "status", "tile_k", "split_k", "time_us").rows() == [
        (4, "ok", 128, 1, 10),
        (5, "ok", 128, 19, 20),
        (6, "unsupported", 128, None, None),
    ]
    assert set(results.frame["problem"]) == {"gemm:fp16:rcr:100x200x500"}
    assert (results.omitted, results.notices) == ({"repeats of a winner": 1}, ())


@pytest.mark.parametrize(
    ("lines", "statuses"),
    [
        ([ck_perf(split=1), CK_ERROR, ck_perf(split=2)], "ok wrong"),
        ([ck_perf(CK_PLAIN), CK_ERROR, ck_perf(CK_PLAIN + "0")], "wrong ok"),
        ([ck_perf(CK_PLAIN), "Warm up", CK_ERROR, ck_perf(CK_PLAIN + "0")], "ok wrong"),
        ([CK_ERROR, ck_perf(SPLIT_K, 1), CK_ERROR, ck_perf(SPLIT_K, 2)], "wrong ok"),
        ([CK_ERROR, ck_perf(SPLIT_K, 1), CK_ERROR, CK_ERROR, ck_perf(SPLIT_K, 2)], "wrong wrong"),
        ([CK_CONV_TENSORS, ck_conv_perf(1), CK_ERROR, "Fail info: ", ck_conv_perf(2)], "wrong ok"),
    ],
)
def test_a_failed_check_falls_on_its_own_kernel(read, lines, statuses):
    assert " ".join(read(*lines).frame["status"]) == statuses


def test_the_bytes_moved_tell_the_inputs_type(read):
    narrow = read(CK_TENSORS, ck_perf(widths=(1, 1, 2)), ck_best())
    assert narrow.frame["problem"].to_list() == ["gemm:fp8:rcr:100x200x500:out=fp16"]
    mixed = read(CK_TENSORS, ck_perf(widths=(1, 2, 2)), ck_best())
    assert mixed.omitted["results whose A and B have different types"] == 1


def test_a_block_that_is_cut_off_says_what_it_assumes(read):
    lines = CK_TENSORS, ck_perf(), ck_best(dtype="bf16"), CK_TENSORS, ck_perf()
    results = read(*lines)
    assert results.frame["dtype"].to_list() == ["bf16", "bf16"]
    assert "bf16 is assumed" in results.notices[0]
    assert read(*lines, dtype="fp16").frame["dtype"].to_list() == ["bf16", "fp16"]
    assert read(CK_TENSORS, ck_perf(widths=(4, 4, 4))).frame["dtype"][0] == "fp32"


def test_with_no_header_the_closing_line_gives_the_problem_and_the_winner(read):
    frame = read(ck_perf(split=2), ck_best(split=4, ms=0.005)).frame
    assert frame.select("k", "split_k", "time_us").rows() == [(500, 2, 10), (500, 4, 5)]
    assert "nor a Best Perf line" in read(ck_perf()).frame["fault"][0]


def test_a_line_that_is_cut_off_is_no_timing(read):
    frame = read(CK_TENSORS, ck_perf(split=2), ck_perf(split=4)[:-20]).frame
    assert frame["fault"].to_list() == [None, "the line ends before its KBatch or SplitK"]


def test_a_batch(read):
    tensors = CK_TENSORS.replace("dim 2, lengths {", "dim 3, lengths {6, ")
    for operand in "abc":
        tensors = tensors.replace(f"{operand}_", f"{operand}_g_")
    frame = read(tensors, ck_perf("DeviceBatchedGemmXdl<256, 128, 64, 4, 8>"), dtype="fp16").frame
    assert frame["problem"].to_list() == ["gemm:fp16:rcr:100x200x500:batch=6"]


def test_a_weight_gradient(read):
    frame = read(CK_CONV_TENSORS, ck_conv_perf("12 (best occupancy)"), dtype="bf16").frame
    problem = "bf16:batch=4:in=8:out=16:input=14x14:filter=3x3:stride=2x2:padding=1x1:groups=2"
    assert frame.select("problem", "split_k").rows() == [(f"conv_bwd_weight:{problem}", 12)]


@pytest.mark.parametrize(
    "lines",
    [
        (CK_CONV_TENSORS, ck_perf(CK_CONV.replace("BwdWeight", "Fwd"))),
        (CK_TENSORS, "d0_m_n: dim 2, lengths {100, 200}, strides {0, 1}", ck_perf(), ck_best()),
        (CK_TENSORS, ck_perf("DeviceGemmReduce_Xdl_CShuffle<256, 64, 64, 32, 8, 8>")),
    ],
)
def test_other_operations_are_counted(read, lines):
    results = read(*lines)
    assert results.frame.is_empty()
    assert any("other than GEMM" in kind for kind in results.omitted)


@pytest.mark.parametrize(
    ("name", "tile"),
    [
        (SPLIT_K, (32, 64, 32)),
        (CK_PLAIN, (128, 64, 32)),
        (CK_CONV, (32, 64, 32)),
        ("DeviceGemmXdl<256, 128, 64, 4>", (128, 64)),
        ("DeviceGemm_Xdl_CShuffle<256, 64, 128, 32, 8, 8>", (64, 128, 32)),
        ("DeviceGemm_Xdl_CShuffle<MNKPadding, 256, 64, 128, 32, 8, 2>", (64, 128, 32)),
        (
            "DeviceGroupedConvBwdWeightTwoStage_Xdl_CShuffle<64, 16, 32, 32, Default, 8>",
            (16, 32, 32),
        ),
        ("DeviceGroupedConvBwdWeight_Explicit_Xdl<" + CK_UNIVERSAL + ">", (32, 64, 128)),
    ],
)
def test_tiles(name, tile):
    assert tuple(tile_axes(name).values()) == tile
