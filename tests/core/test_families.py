"""Which configs are legal, and which are offered."""

import pytest

from tilewright.core.built_in_families import BUILT_IN_FAMILIES, families_for
from tilewright.core.families import is_vendor, k_steps
from tilewright.core.instances import Config
from tilewright.core.ops import OPS, parse_problem
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.core.targets import BUILT_IN_TARGETS, Target

_LEGAL = {"tile_m": 64, "tile_n": 64, "tile_k": 64, "stages": 3, "warps": 4, "split_k": 2}


@pytest.mark.parametrize("target", BUILT_IN_TARGETS.values(), ids=BUILT_IN_TARGETS)
@pytest.mark.parametrize("op", OPS)
def test_every_op_has_legal_configs_on_every_target(op, target):
    problem = parse_problem(OPS[op].EXAMPLE)
    offered = [(f, config) for f in families_for(target) for config in f.configs(problem, target)]
    assert {family.op for family, _ in offered} == {op}
    assert not any(family.why_unsupported(problem, config) for family, config in offered)
    if target.backend != "cpu" and op not in ("gemm", "fft"):
        assert 24 <= len({config.kernel for _, config in offered}) <= 36


def test_no_split_is_longer_than_the_shortest_group():
    problem = parse_problem("grouped_gemm:fp16:rcr:8x8x130,8x8x100000")
    configs = BUILT_IN_FAMILIES["triton_grouped"].configs(problem, BUILT_IN_TARGETS["h100"])
    assert all(config.split_k <= -(-130 // config.get_int("tile_k")) for config in configs)
    assert any(config.split_k == k_steps(problem.shape, config) > 1 for config in configs)


@pytest.mark.parametrize(
    ("arch", "has_fp8"),
    [("gfx90a", False), ("gfx942", True), ("gfx1100", False), ("sm_80", False), ("sm_90", True)],
)
def test_fp8_is_offered_only_where_the_architecture_has_it(arch, has_fp8):
    configs = BUILT_IN_FAMILIES["triton_splitk"].configs(
        Gemm(64, 64, 64, "fp8"), Target("t", arch, 100)
    )
    assert bool(configs) == has_fp8


@pytest.mark.parametrize(
    ("problem", "axes", "cause"),
    [
        (Gemm(8, 8, 128, "int8"), {}, "no kernel"),
        (Gemm(8, 8, 128, bias=True), {}, "no kernel"),
        (GemmPreshuffle(8, 8, 128), {}, "no kernel"),
        (Gemm(8, 8, 64), {}, "K steps"),
        (Gemm(8, 8, 128), {"split_k": 0}, "K steps"),
        (Gemm(8, 8, 128), {"tile_m": 48}, "tile_m 48"),
        (Gemm(8, 8, 128), {"tile_m": 64.0}, "tile_m 64.0"),
        (Gemm(8, 8, 128), {"waves": 2}, "has the axes"),
    ],
)
def test_an_objection_gives_its_cause(problem, axes, cause):
    assert cause in BUILT_IN_FAMILIES["triton_splitk"].why_unsupported(
        problem, Config.of(_LEGAL | axes)
    )


def test_packed_weights_cannot_swap_places_with_a():
    problem = GemmPreshuffle(8, 8, 128, layout="rcc")
    assert not BUILT_IN_FAMILIES["cpu_preshuffle"].configs(problem, BUILT_IN_TARGETS["cpu"])


def test_only_vendors_have_nothing_to_choose():
    assert all(is_vendor(name) == (not family.axes) for name, family in BUILT_IN_FAMILIES.items())


@pytest.mark.parametrize(
    ("name", "sides", "kpacks"),
    [("gfx942", {16, 32}, {1, 2}), ("gfx950", {16, 32}, {1}), ("gfx1201", {16}, {1}),
     ("h100", {None}, {None})],
)  # fmt: skip
def test_amd_targets_have_axes_of_their_own(name, sides, kpacks):
    configs = BUILT_IN_FAMILIES["triton_splitk"].configs(
        Gemm(512, 512, 512), BUILT_IN_TARGETS[name]
    )
    assert {config.axes.get("matrix_instr_nonkdim") for config in configs} == sides
    assert {config.axes.get("kpack") for config in configs} == kpacks
    waves = {config.axes.get("waves_per_eu") for config in configs}
    assert waves == ({None} if name == "h100" else {0, 2, 4})
