import itertools

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.fft import NO_EXTRAS, Fft

OFFSETS = "_ioffset_0_0_ooffset_0_0"
REAL_100 = (
    "real_forward_len_100_single_ip_batch_7_istride_1_R_ostride_1_HI_idist_102_odist_51" + OFFSETS
)

WORKED_EXAMPLES = {
    REAL_100: Fft.of((100,), real=True, in_place=True, batch=7),
    "complex_inverse_len_256_256_double_op_batch_10_istride_256_1_CI_ostride_256_1_CI"
    "_idist_65536_odist_65536" + OFFSETS: Fft.of((256, 256), "fp64", inverse=True, batch=10),
    "real_forward_len_64_64_64_single_op_batch_1_istride_4096_64_1_R_ostride_2112_33_1_HI"
    "_idist_262144_odist_135168" + OFFSETS: Fft.of((64, 64, 64), real=True),
    "real_inverse_len_4_9_half_ip_batch_1_istride_5_1_HI_ostride_10_1_R_idist_20_odist_40"
    + OFFSETS: Fft.of((4, 9), "fp16", inverse=True, real=True, in_place=True),
}


@pytest.mark.parametrize(("token", "problem"), WORKED_EXAMPLES.items())
def test_worked_examples(token, problem):
    assert problem.token == token
    assert problem.key == f"fft:{token}"
    assert Fft.from_token(token) == problem
    assert problem.extras == NO_EXTRAS


@pytest.mark.parametrize("lengths", [(1,), (2,), (2**32,), (6, 7), (5, 1, 8)])
def test_packed_transforms_are_valid_and_round_trip_in_lower_case(lengths):
    for inverse, real, in_place in itertools.product((False, True), repeat=3):
        problem = Fft.of(lengths, inverse=inverse, real=real, in_place=in_place, batch=3)
        assert problem.why_invalid() is None
        assert Fft.parse(problem.key.lower().split(":")[1:]).key == problem.key


def test_the_example_is_a_key():
    assert Fft.parse(Fft.EXAMPLE.split(":")[1:]).key == Fft.EXAMPLE


def test_spelling_out_the_defaults_changes_nothing():
    spelled = Fft.of((4, 6), "single", real=True, istride=(6, 1), ostride=(4, 1), idist=24)
    assert {spelled} == {Fft.of((4, 6), real=True)}


def test_the_default_distance_follows_the_strides():
    assert Fft.of((4, 6), istride=(20, 2)).idist == 80


@pytest.mark.parametrize(
    "token",
    [
        REAL_100.replace("_HI_", "_HP_"),
        REAL_100.replace("ioffset_0_0", "ioffset_8_0"),
        REAL_100 + "_CB",
        REAL_100 + "_scale",
        REAL_100 + "_CB_scale_multigpu_4",
    ],
)
def test_extras_are_kept_apart_from_the_plain_problem(token):
    problem = Fft.from_token(token.lower())
    assert problem.token == token
    assert problem != Fft.from_token(REAL_100)


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ("", "not a rocFFT token"),
        (REAL_100.removesuffix(OFFSETS), "not a rocFFT token"),
        (REAL_100 + "_more", "not a rocFFT token"),
        (REAL_100.replace("single", "quad"), "not a rocFFT token"),
        (REAL_100.replace("len_100", "len_" + "9" * 5000), "not a rocFFT token"),
        (REAL_100.replace("len_100", "len_0"), "one is 0"),
        (REAL_100.replace("batch_7", f"batch_{2**63}"), f"one is {2**63}"),
        (REAL_100.replace("len_100", "len_10_10"), "one stride for each length"),
        (REAL_100.replace("forward", "inverse"), "Write HI after istride and R after"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_tokens(token, message):
    with pytest.raises(TilewrightError, match=message):
        Fft.from_token(token)


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ((), {"real": True}, "0 lengths"),
        ((2, 2, 2, 2), {}, "4 lengths"),
        ((8,), {"dtype": "bf16"}, "no FFT in bf16"),
        ((8,), {"idist": 0}, "one is 0"),
        ((8, 8), {"ostride": (1,)}, "one stride for each length"),
    ],
)
def test_bad_fields(lengths, options, message):
    with pytest.raises(TilewrightError, match=message):
        Fft.of(lengths, **options)


def test_shape_variant_and_costs():
    problem = Fft.of((4, 16), "fp64", real=True, batch=3)
    assert problem.shape == Shape(4, 16, 1, 3)
    assert problem.variant == Variant("fft", "fp64", "r2c_forward_op", "fp64")
    assert problem.flops == 2.5 * 3 * 64 * 6 == Fft.of((4, 16), batch=3).flops / 2
    assert problem.bytes_moved == 3 * (64 * 8 + 4 * 9 * 16)


def test_operands_of_a_real_transform():
    forward = Fft.from_token(REAL_100)
    real, hermitian = forward.input, forward.output
    assert (real.lengths, real.is_complex, real.span) == ((100,), False, 6 * 102 + 100)
    assert (hermitian.lengths, hermitian.is_complex, hermitian.span) == ((51,), True, 7 * 51)
    assert forward.buffer_bytes == (7 * 51 * 8,)

    inverse = Fft.of((100,), inverse=True, real=True, in_place=True, batch=7)
    assert (inverse.input, inverse.output) == (hermitian, real)


def test_sizes_past_32_bits():
    assert Fft.of((2**32,), "fp64").buffer_bytes == (2**36, 2**36)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"istride": (4,), "ostride": (4,), "idist": 1, "odist": 1, "in_place": True}, None),
        ({"istride": (2,), "odist": 11}, None),
        ({"in_place": True, "batch": 1, "idist": 1, "odist": 99}, None),
        ({"odist": 7}, "output elements overlap"),
        ({"istride": (3,), "idist": 1}, "input elements overlap"),
        ({"in_place": True, "odist": 9}, "disagree"),
        ({"in_place": True, "real": True, "idist": 8}, "disagree"),
        ({"in_place": True, "real": True, "istride": (2,), "ostride": (2,)}, "last stride of 1"),
    ],
)
def test_layouts(options, reason):
    found = Fft.of((8,), **{"batch": 4, **options}).why_invalid()
    assert found is None if reason is None else reason in found


def test_a_nested_layout_never_overlaps():
    for outer, inner, distance in itertools.product(range(1, 10), repeat=3):
        operand = Fft.of((2, 3), batch=2, ostride=(outer, inner), odist=distance).output
        steps = (range(0, length * stride, stride) for length, stride in operand.axes)
        offsets = set(map(sum, itertools.product(*steps)))
        assert operand.span == max(offsets) + 1
        assert not operand.is_nested or len(offsets) == operand.elements
