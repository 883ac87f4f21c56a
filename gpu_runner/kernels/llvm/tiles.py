"""The parts that all CPU split-K kernels share: the task loop, the main loop and the epilogue."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilewright.core.ops.base import Variant
from tilewright.gpu_runner.kernels.llvm import routines
from tilewright.gpu_runner.kernels.llvm.emitter import Emitter, Value
from tilewright.gpu_runner.kernels.llvm.launcher import COMMON_PARAMETERS


class TileSlice(NamedTuple):
    """One K slice, number `part`, of one tile of C in an m x n x k GEMM."""

    m: Value
    n: Value
    k: Value
    part: Value
    top: Value
    left: Value
    rows: Value
    columns: Value


class KStep(NamedTuple):
    front: Value  # its first index along K
    depth: Value


def begin(variant: Variant, sizes: Iterable[str], tensors: Iterable[str] = ()) -> Emitter:
    """Start a kernel that takes the common parameters, `sizes`, A, B, C, workspace, `tensors`."""
    parameters = (*COMMON_PARAMETERS, *sizes, "a", "b", "c", "workspace", *tensors)
    return Emitter(f"{variant.op}_{variant.name}", parameters)


@contextmanager
def each_task(e: Emitter) -> Iterator[tuple[Value, Value]]:
    """Emit the loop over tasks. Yield the slice, and the tile's number among all tiles of C."""
    with e.tasks(e.index(e["tiles"], e["split_k"])) as task:
        yield e.divmod(task, e["tiles"])


@contextmanager
def each_tile(e: Emitter) -> Iterator[tuple[Value, TileSlice]]:
    """Emit the loop over tasks for a batch of equal GEMMs. Yield the batch index and the tile."""
    with each_task(e) as (part, number):
        batch, number = e.divmod(number, tile_count(e, e["m"], e["n"]))
        yield batch, tile_at(e, number, part, e["m"], e["n"], e["k"])


def tile_count(e: Emitter, m: Value, n: Value) -> Value:
    return e.index(e.ceil_div(m, e["tile_m"]), e.ceil_div(n, e["tile_n"]))


def tile_at(e: Emitter, number: Value, part: Value, m: Value, n: Value, k: Value) -> TileSlice:
    row, column = e.divmod(number, e.ceil_div(n, e["tile_n"]))
    top, left = e.index(row, e["tile_m"]), e.index(column, e["tile_n"])
    rows, columns = e.minimum(e["tile_m"], e.sub(m, top)), e.minimum(e["tile_n"], e.sub(n, left))
    return TileSlice(m, n, k, part, top, left, rows, columns)


@contextmanager
def each_step(e: Emitter, tile: TileSlice, variant: Variant) -> Iterator[KStep]:
    """Emit the main loop. The block must fill `a_tile` in A's layout, and `b_tile` row-major."""
    e.call(routines.clear(), e["c_tile"], e.index(tile.rows, e["tile_n"]))
    steps = e.ceil_div(tile.k, e["tile_k"])
    first = e.ir.sdiv(e.index(tile.part, steps), e["split_k"])
    with e.loop(e.ir.sdiv(e.index(tile.part, steps, steps), e["split_k"]), first) as step:
        front = e.index(step, e["tile_k"])
        depth = e.minimum(e["tile_k"], e.sub(tile.k, front))
        yield KStep(front, depth)
        a_strides = (e["tile_k"], 1) if variant.layout[0] == "r" else (1, e["tile_m"])
        scratch = e["a_tile"], e["b_tile"], e["c_tile"]
        extent = tile.rows, tile.columns, depth
        e.call(routines.accumulate(), *scratch, *a_strides, e["tile_n"], *extent)


def load_a(e: Emitter, tile: TileSlice, step: KStep, variant: Variant, origin: Value) -> None:
    """Copy a tile into `a_tile` from a dense A that starts at `origin`."""
    if variant.layout[0] == "r":
        offset, leading = e.index(tile.top, tile.k, step.front), tile.k
        block = e["tile_k"], tile.rows, step.depth
    else:
        offset, leading = e.index(step.front, tile.m, tile.top), tile.m
        block = e["tile_m"], step.depth, tile.rows
    source = e.advance(e["a"], e.add(origin, offset), variant.dtype)
    e.call(routines.copy(variant.dtype, "fp32"), source, leading, e["a_tile"], *block)


def load_b(e: Emitter, tile: TileSlice, step: KStep, variant: Variant, origin: Value) -> None:
    if variant.layout[1] == "r":
        offset, leading = e.index(step.front, tile.n, tile.left), tile.n
        routine, extent = routines.copy(variant.dtype, "fp32"), (step.depth, tile.columns)
    else:
        offset, leading = e.index(tile.left, tile.k, step.front), tile.k
        routine, extent = routines.transpose(variant.dtype), (tile.columns, step.depth)
    source = e.advance(e["b"], e.add(origin, offset), variant.dtype)
    e.call(routine, source, leading, e["b_tile"], e["tile_n"], *extent)


def corner(e: Emitter, tile: TileSlice, origin: Value) -> Value:
    """Return the tile's offset in a row-major C that starts at `origin`."""
    return e.add(origin, e.index(tile.top, tile.n, tile.left))


def store(e: Emitter, tile: TileSlice, variant: Variant, origin: Value) -> None:
    """Write the tile to C, or with split-K to this slice's copy of C in the workspace."""
    offset = corner(e, tile, origin)
    in_slice = e.index(tile.part, e["count"], offset)
    with e.ir.if_else(e.less(1, e["split_k"])) as (sliced, whole):
        for branch, tensor, start, dtype in (
            (sliced, "workspace", in_slice, "fp32"),
            (whole, "c", offset, variant.out_dtype),
        ):
            with branch:
                operands = e["c_tile"], e["tile_n"], e.advance(e[tensor], start, dtype), tile.n
                e.call(routines.copy("fp32", dtype), *operands, tile.rows, tile.columns)
