"""Tiled split-K GEMMs of different sizes in one call. Each task finds its group in a table."""

from functools import cache

from tilewright.core.families import tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernels.llvm import tiles
from tilewright.gpu_runner.kernels.llvm.emitter import I64, Emitter, JitFunction, Value
from tilewright.gpu_runner.kernels.llvm.launcher import CpuLaunch

_FIELDS = 6  # in a row of the table: m, n, k and the origins in A, B and C


@cache
def _kernel(variant: Variant) -> JitFunction:
    e = tiles.begin(variant, (), tensors=["groups"])
    with tiles.each_task(e) as (part, number):
        group, number = _find_group(e, number)
        m, n, k, a, b, c = _row(e, group)
        tile = tiles.tile_at(e, number, part, m, n, k)
        with tiles.each_step(e, tile, variant) as step:
            tiles.load_a(e, tile, step, variant, a)
            tiles.load_b(e, tile, step, variant, b)
        tiles.store(e, tile, variant, c)
    return e.compile()


def _row(e: Emitter, group: Value) -> list[Value]:
    offsets = (e.index(group, _FIELDS, field) for field in range(_FIELDS))
    return [e.ir.load(e.address(e["groups"], offset, "int64")) for offset in offsets]


def _find_group(e: Emitter, number: Value) -> tuple[Value, Value]:
    """Return the group that a tile belongs to, and the tile's number within that group."""
    group, before = e.variable(I64(0)), e.variable(I64(0))

    def end_of_group() -> Value:
        m, n, *_ = _row(e, e.ir.load(group))
        return e.add(e.ir.load(before), tiles.tile_count(e, m, n))

    with e.repeat(end_of_group, e.add(number, 1)) as end:
        e.ir.store(end, before)
        e.ir.store(e.add(e.ir.load(group), 1), group)
    return e.ir.load(group), e.sub(number, e.ir.load(before))


def launch_for(problem: GroupedGemm, config: Config) -> CpuLaunch:
    count = sum(tile_count(Shape(*group), config) for group in problem.groups)
    elements = sum(m * n for m, n, _ in problem.groups)
    return CpuLaunch(
        _kernel(problem.variant), {}, config, problem.variant.out_dtype, count, elements
    )
