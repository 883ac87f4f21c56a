"""Which configs a family allows, and which it offers for sampling."""

import pytest

from tilewright.core.built_in_families import BUILT_IN_FAMILIES, families_for
from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family, axes_of, k_steps, parse_axes, parse_configs
from tilewright.core.instances import Config
from tilewright.core.ops import OPS, parse_problem
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.core.ops.named import NamedProblem
from tilewright.core.targets import BUILT_IN_TARGETS, Target

_LEGAL = {"tile_m": 64, "tile_n": 64, "tile_k": 64, "stages": 3, "warps": 4, "split_k": 2}
_SMALL = Target("cpu", "cpu", 2)


def _config(tile_m, split_k):
    return Config.of({"tile_m": tile_m, "tile_n": 16, "split_k": split_k})


@pytest.mark.parametrize("target", BUILT_IN_TARGETS.values(), ids=BUILT_IN_TARGETS)
@pytest.mark.parametrize("op", OPS)
def test_every_op_has_legal_configs_on_every_target(op, target):
    problem = parse_problem(OPS[op].EXAMPLE)
    candidates = [
        (f, config) for f in families_for(target) for config in f.configs(problem, target)
    ]
    assert {family.op for family, _ in candidates} == {op}
    assert not any(family.why_unsupported(problem, config) for family, config in candidates)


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
        (Gemm(8, 8, 128, "fp8", scaling="mx"), {}, "no kernel"),
        (Gemm(8, 8, 128, "int8", out_dtype="fp16"), {}, "no kernel"),
        (GemmPreshuffle(8, 8, 128), {}, "no kernel"),
        (Gemm(8, 8, 64), {}, "K steps"),
        (Gemm(8, 8, 128), {"split_k": 0}, "K steps"),
        (Gemm(8, 8, 128), {"tile_m": 48}, "tile_m 48"),
        (Gemm(8, 8, 128), {"tile_m": 64.0}, "tile_m 64.0"),
        (Gemm(8, 8, 128), {"waves": 2}, "has the axes"),
        (Gemm(8, 8, 128), {"tile_m": 96, "tile_n": 160}, "tile_m or tile_n must be a power"),
        (Gemm(8, 8, 128, "fp8"), {"tile_n": 160}, "for fp8"),
        (Gemm(8, 8, 128), {"fused_reduction": 2}, "fused_reduction 2"),
        (Gemm(8, 8, 128), {"fused_reduction": 1, "tile_n": 160}, "with fused_reduction"),
        (Gemm(9000, 9000, 128), {"fused_reduction": 1}, "at most 4,096 tiles"),
    ],
)
def test_an_unsupported_instance_is_given_its_reason(problem, axes, cause):
    assert cause in BUILT_IN_FAMILIES["triton_splitk"].why_unsupported(
        problem, Config.of(_LEGAL | axes)
    )


def test_packed_weights_cannot_swap_places_with_a():
    problem = GemmPreshuffle(8, 8, 128, layout="rcc")
    assert not BUILT_IN_FAMILIES["cpu_preshuffle"].configs(problem, BUILT_IN_TARGETS["cpu"])


def user_family(**rules):
    axes = parse_axes({"split_k": [1, 2, 64], "tile_m": [16, 32], "tile_n": [16]})
    return Family("mine", "gemm", ("cpu",), axes, lambda _: True, user_defined=True, **rules)


def test_a_user_s_rule_sees_the_split_and_configs_keep_the_declared_order():
    family = user_family(is_legal_config=lambda config, *_: config.tile[0] * config.split_k != 64)
    configs = family.configs(Gemm(16, 16, 4096), _SMALL)
    assert [(config.split_k, config.tile[0]) for config in configs] == [(1, 16), (1, 32), (2, 16)]
    assert "does not allow" in family.rejection_reason(Gemm(8, 8, 8), _config(32, 2), _SMALL)
    assert family.rejection_reason(Gemm(8, 8, 8), _config(16, 2), _SMALL) is None


def test_a_split_that_needs_a_build_must_be_a_declared_level():
    assert "is not one of" in user_family().rejection_reason(Gemm(8, 8, 8), _config(16, 3), _SMALL)


def test_a_user_s_family_can_refuse_some_sizes():
    family = user_family(supports_problem=lambda problem, _: problem.m % 16 == 0)
    assert family.has_configs(Gemm(16, 8, 8), _SMALL)
    assert not family.has_configs(Gemm(17, 8, 8), _SMALL)
    assert "does not support" in family.rejection_reason(Gemm(17, 8, 8), _config(16, 1), _SMALL)


def test_a_built_in_family_runs_configs_that_it_would_not_sample():
    family, h100 = BUILT_IN_FAMILIES["triton_splitk"], BUILT_IN_TARGETS["h100"]
    problem, config = Gemm(64, 64, 4096), Config.of(_LEGAL | {"stages": 2, "split_k": 5})
    assert config not in family.configs(problem, h100)
    assert family.rejection_reason(problem, config, h100) is None


@pytest.mark.parametrize(
    "target", [*map(BUILT_IN_TARGETS.get, ("gfx942", "gfx1201", "h100")), Target("t", "sm_80", 108)]
)
def test_every_gpu_samples_tiles_of_two_blocks_and_all_but_hopper_the_fused_reduction(target):
    family, problem = BUILT_IN_FAMILIES["triton_splitk"], Gemm(1024, 1024, 1024, layout="rcc")
    configs = family.configs(problem, target)
    assert (192, 128, 64) in {config.tile for config in configs}
    fused = [c for c in configs if c.split_k > 1 and "fused_reduction" in c.axes]
    assert bool(fused) == (target.arch != "sm_90")
    assert not any(family.why_unsupported(problem, config) for config in configs)


def test_a_full_device_is_offered_no_split():
    configs = BUILT_IN_FAMILIES["cpu_splitk"].configs(Gemm(4096, 4096, 4096), _SMALL)
    assert {config.split_k for config in configs} == {1}


@pytest.mark.parametrize(
    ("name", "sides", "kpacks"),
    [("gfx942", {16, 32}, {1, 2}), ("gfx950", {16, 32}, {1}), ("gfx1201", {16}, {1}),
     ("h100", {None}, {None})],
)  # fmt: skip
def test_amd_targets_have_extra_axes(name, sides, kpacks):
    configs = BUILT_IN_FAMILIES["triton_splitk"].configs(
        Gemm(512, 512, 512), BUILT_IN_TARGETS[name]
    )
    assert {config.axes.get("matrix_instr_nonkdim") for config in configs} == sides
    assert {config.axes.get("kpack") for config in configs} == kpacks
    waves = {config.axes.get("waves_per_eu") for config in configs}
    assert waves == ({None} if name == "h100" else {0, 2, 4})


_NORM = NamedProblem.of("norm", {"rows": 3, "cols": 1000}, {"dtype": "fp16"})


def norm_family(axes=(), **fields):
    return Family("mine", "norm", ("cpu",), axes, dims=("rows", "cols"), **fields)


def test_on_named_sizes_any_spelling_is_an_ordinary_axis():
    levels = {"ROWS": [1, 8], "split_k": ["on", "off"], "maxnreg": [None, 128], "m": [0]}
    family = norm_family(parse_axes(levels, dims=("rows", "cols")))
    configs = family.configs(_NORM, _SMALL)
    assert len(configs) == 8
    assert family.has_configs(_NORM, _SMALL)
    assert not any(family.rejection_reason(_NORM, config, _SMALL) for config in configs)
    assert not family.configs(NamedProblem.of("norm", {"rows": 3}), _SMALL)
    with pytest.raises(TilewrightError, match="rows is a size"):
        parse_axes({"rows": [1]}, dims=("rows", "cols"))


def test_a_list_stands_in_for_the_grid_and_a_baseline_may_lie_outside_it():
    listed = parse_configs([{"A": 1, "B": 1}, {"A": 2, "B": 2}, {"A": 1, "B": 1}, {"A": 4}], ())
    default = Config.of({"A": 3, "B": 3})
    family = norm_family(axes_of(listed), listed=listed, baselines=lambda *_: [default, listed[0]])
    assert family.configs(_NORM, _SMALL) == [*listed, default]
    assert family.rejection_reason(_NORM, default, _SMALL) is None
    assert "not one of" in family.rejection_reason(_NORM, Config.of({"A": 1, "B": 2}), _SMALL)


def test_a_family_may_list_configs_for_each_problem():
    def solutions(problem, _):
        return [Config.of({"solution": n}) for n in range(problem.dims["rows"])]

    family = norm_family(list_configs=solutions)
    other = NamedProblem.of("norm", {"rows": 5, "cols": 1000}, {"dtype": "fp16"})
    assert family.has_choice
    assert [len(family.configs(problem, _SMALL)) for problem in (_NORM, other)] == [3, 5]
    assert family.rejection_reason(other, Config.of({"solution": 4}), _SMALL) is None
    assert "does not list" in family.rejection_reason(_NORM, Config.of({"solution": 4}), _SMALL)
