"""The kernels that are sampled on AMD GPUs."""

import pytest

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import BUILT_IN_TARGETS, Target

GEMM = BUILT_IN_FAMILIES["triton_splitk"]


def sampled(target, *axes, dtype="bf16", layout="rcr"):
    """Return the sampled tiles, each followed by its values of `axes`."""
    problem = Gemm(8192, 8192, 8192, dtype, layout)
    configs = GEMM.configs(problem, BUILT_IN_TARGETS.get(target, target))
    return {(*config.tile, *(config.axes[axis] for axis in axes)) for config in configs}


@pytest.mark.parametrize(
    ("target", "dtype", "tiles"),
    [
        ("gfx942", "bf16", {(8, 64, 128), (128, 128, 128), (256, 256, 64)}),
        ("gfx942", "fp8", {(4, 16, 1024), (32, 32, 512), (256, 256, 64)}),
        ("gfx950", "bf16", {(4, 16, 256), (16, 16, 512), (64, 32, 256), (256, 256, 64)}),
        ("gfx950", "fp8", {(8, 16, 1024), (16, 128, 256), (128, 64, 256)}),
    ],
)
def test_the_tiles_that_aiter_picks_are_sampled(target, dtype, tiles):
    assert tiles <= sampled(target, dtype=dtype)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "h100"])
@pytest.mark.parametrize("op", ["gemm", "gemm_preshuffle"])
def test_block_scales_get_steps_of_one_block(op, target):
    problem = parse_problem(f"{op}:fp8:rcr:16x4096x7168:scaling=block")
    families = [family for family in BUILT_IN_FAMILIES.values() if family.name.startswith("triton")]
    configs = [c for f in families for c in f.configs(problem, BUILT_IN_TARGETS[target])]
    assert {config.tile[2] for config in configs} == {128}


def test_block_scales_take_lds_too():
    problem = Gemm(8192, 8192, 8192, "fp8", scaling="block")
    configs = GEMM.configs(problem, BUILT_IN_TARGETS["gfx942"])
    assert {each.axes["stages"] for each in configs if each.tile == (128, 128, 128)} == {2}


def test_a_column_major_c_gets_the_same_tiles_transposed():
    assert sampled("gfx942", layout="rcc") == {(n, m, k) for m, n, k in sampled("gfx942")}


def test_gfx950_keeps_a_buffer_in_lds_for_every_stage():
    kernels = sampled("gfx950", "stages")
    assert (128, 128, 128, 2) in kernels and (128, 128, 128, 3) not in kernels


def test_waves_per_eu_is_offered_only_where_lds_lets_that_many_waves_run():
    kernels = sampled("gfx942", "stages", "warps", "waves_per_eu")
    assert (128, 128, 64, 2, 8, 4) in kernels
    assert (128, 128, 64, 3, 8, 0) in kernels and (128, 128, 64, 3, 8, 4) not in kernels


def test_rdna_is_not_offered_tiles_that_spill():
    assert (128, 128, 128, 4) not in sampled("gfx1201", "warps", dtype="fp8")
    assert not {(128, 256, 64), (256, 256, 32)} & sampled("gfx1201")


@pytest.mark.parametrize(
    ("target", "xcds"),
    [("gfx942", {1, 8}), (Target("mi300a", "gfx942", 228), {1, 6}), ("gfx1201", {1})],
)
def test_the_remap_is_over_the_xcds_of_the_device(target, xcds):
    assert {kernel[-1] for kernel in sampled(target, "xcds")} == xcds


def test_every_family_has_the_matrix_instruction_and_still_runs_configs_without_it():
    family, problem = (
        BUILT_IN_FAMILIES["triton_multi_d"],
        parse_problem("gemm_multi_d:fp16:rcr:512x512x512"),
    )
    configs = family.configs(problem, BUILT_IN_TARGETS["gfx942"])
    assert {config.axes["matrix_instr_nonkdim"] for config in configs} == {16, 32}
    older = {name: value for name, value in configs[0].items if name != "matrix_instr_nonkdim"}
    assert family.why_unsupported(problem, Config.of(older)) is None
