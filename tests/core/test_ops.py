"""Problems of every op: their keys, their shapes, and the messages for bad ones."""

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.families import tile_count
from tilewright.core.instances import Config
from tilewright.core.ops import OPS, parse_op, parse_problem
from tilewright.core.ops.base import Shape
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.core.ops.grouped_gemm import GroupedGemm

_CONV = "conv_bwd_weight:fp16:batch=2:in=3:out=4"


@pytest.mark.parametrize(
    "key",
    [
        *(kind.EXAMPLE for kind in OPS.values()),
        "gemm:fp8:ccc:1x2x3:batch=4:out=fp32:bias:scaling=block",
        "gemm_multi_d:bf16:rrr:1x2x3:batch=4:d=3",
        "grouped_gemm:fp8:rcr:1+2x3x4,5x6x7,8x3x4",
        f"{_CONV}:input=9x8x7:filter=3x2x1:stride=1x2x3:padding=0x0x1:dilation=2x1x1:groups=5",
    ],
)
def test_keys_round_trip(key):
    assert parse_problem(key).key == key


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (" GEMM_Universal:Half:TN:1x2x3:batch=1 ", "gemm:fp16:rcc:1x2x3"),
        ("gemm:fp8:rcr:1x2x3:out=bf16", "gemm:fp8:rcr:1x2x3"),
        ("gemm_multi_d:fp16:rcr:1x2x3:d=2", "gemm_multi_d:fp16:rcr:1x2x3"),
        ("grouped_gemm:fp16:rcr:1x3x4,2x3x4", "grouped_gemm:fp16:rcr:1+2x3x4"),
        (f"{_CONV}:input=9:filter=3:stride=1:padding=0:groups=1", f"{_CONV}:input=9:filter=3"),
    ],
)
def test_each_problem_has_one_key(text, key):
    assert parse_problem(text).key == key
    assert parse_problem(text) == parse_problem(key)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a problem"),
        ("grouped_gemm", "like grouped_gemm:"),
        ("gem:fp16:rcr:1x2x3", "Did you mean gemm"),
        ("gemm:fp17:rcr:1x2x3", "Unknown dtype"),
        ("gemm:fp16:rc:1x2x3", "Unknown layout"),
        ("gemm:fp16:rcr:1x2", "not a shape"),
        ("gemm:fp16:rcr:1x0x3", "n is 0"),
        (f"gemm:fp16:rcr:1x2x{2**63}", "from 1 to 2"),
        ("gemm_preshuffle:fp16", "like gemm_preshuffle:"),
        ("gemm_multi_d:fp16:rcr:1x2x3:d=0", "0 D tensors"),
        ("grouped_gemm:fp16:rcr:1+x2x3", "not a grouped GEMM"),
        ("grouped_gemm:fp16:rcr:1+0x2x3", "m is 0"),
        (f"{_CONV}:input=9", "not a convolution"),
        (f"{_CONV}:input=9x9:filter=3", "cannot have filter 3"),
        (f"{_CONV}:input=9:filter=3:stride=0", "cannot have stride 0"),
        (f"{_CONV}:input=9:filter=3:groups=0", "cannot have groups 0"),
        (f"{_CONV}:input=9:filter=3:dilation=5", "larger than an input"),
        (f"{_CONV}:input=2x2x2x2:filter=1x1x1x1", "4 dimensions"),
    ],
)
def test_a_bad_problem_gets_its_cause(text, message):
    with pytest.raises(TilewrightError, match=message):
        parse_problem(text)


def test_ck_s_name_for_gemm_is_accepted():
    assert parse_op("gemm_universal") == "gemm"


def test_the_same_sizes_in_another_op_are_another_problem():
    problems = [kind(1, 2, 3) for kind in (Gemm, GemmPreshuffle, GemmMultiD)]
    assert len(set(problems)) == len({problem.variant for problem in problems}) == 3


def test_a_variant_names_only_what_is_not_the_default():
    assert (Gemm(1, 2, 3, "fp8").out_dtype, Gemm(1, 2, 3, "fp8").variant.name) == (
        "bf16",
        "fp8_rcr",
    )
    assert Gemm(1, 2, 3, "fp8", out_dtype="fp8").variant.name == "fp8_rcr_out_fp8"


def test_a_column_major_output_transposes_the_problem():
    assert Gemm(1, 2, 3, layout="rrc").with_row_major_c() == Gemm(2, 1, 3, layout="ccr")
    transposed = GroupedGemm(((1, 2, 3),), layout="rcc").with_row_major_c()
    assert transposed == GroupedGemm(((2, 1, 3),), layout="rcr")


def test_a_grouped_shape_is_the_mean_group_and_its_flops_are_exact():
    problem = GroupedGemm(((1, 8, 64), (4, 8, 512)))
    assert problem.shape == Shape(3, 8, 64, 2)
    assert problem.flops == 2 * (8 * 64 + 4 * 8 * 512)


def test_experts_with_no_rows_are_left_out():
    assert GroupedGemm.of_experts([0, 5, 0], 2, 3).groups == ((5, 2, 3),)
    with pytest.raises(TilewrightError, match="needs a group"):
        GroupedGemm.of_experts([0], 2, 3)


@pytest.mark.parametrize(
    ("groups", "batch", "outputs", "inputs", "side", "taps", "sizes", "tile", "grid"),
    [
        (1, 32, 64, 64, 56, 3, (64, 576, 100352), 64, 9),
        (1, 128, 256, 256, 14, 3, (256, 2304, 25088), 128, 36),
        (32, 8, 4, 4, 28, 3, (4, 36, 6272), 64, 32),
        (1, 16, 2048, 1024, 7, 3, (2048, 9216, 784), 128, 1152),
        (1, 1, 64, 64, 7, 1, (64, 64, 49), 64, 1),
    ],
)
def test_convolutions_have_ck_s_gemm_sizes_and_grid(
    groups, batch, outputs, inputs, side, taps, sizes, tile, grid
):
    conv = ConvBwdWeight(
        batch, inputs, outputs, (side,) * 2, (taps,) * 2, padding=(taps // 2,) * 2, groups=groups
    )
    assert conv.shape == Shape(*sizes, groups)
    assert tile_count(conv.shape, Config.of({"tile_m": tile, "tile_n": tile})) == grid


def test_a_convolution_s_output_follows_its_stride_padding_and_dilation():
    assert ConvBwdWeight(1, 1, 1, (224, 33), (7, 3), (2, 1), (3, 0), (1, 6)).output == (112, 21)
