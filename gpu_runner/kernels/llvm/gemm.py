"""Tiled split-K GEMM with row-major C. The tile and the split are run-time arguments."""

from collections.abc import Callable
from functools import cache

from llvmlite import ir

from gpu_runner.kernels.llvm.emit import F32, I32, I64, Emitter, Value, compile_for_host

# The block of C that is held in registers. Tiles are multiples of it.
_ROWS, _COLUMNS = 4, 16
_VECTOR = ir.VectorType(F32, _COLUMNS)
REDUCE_BLOCK = 4096


@cache
def compiled(dtype: str, layout: str) -> dict[str, Callable[..., None]]:
    module = ir.Module()
    _multiply_tiles(module, dtype, layout)
    _sum_slices(module, dtype)
    return compile_for_host(module)


def _multiply_tiles(module: Value, dtype: str, layout: str) -> None:
    """Each task is one slice of one tile. The thread's three scratch tiles are fp32."""
    e = Emitter(module, "multiply_tiles", 16)
    counter, a_tile, b_tile, c_tile, a, b, c, workspace = e.arguments[:8]
    m, n, k, batches, tile_m, tile_n, tile_k, split_k = e.arguments[8:]
    tiles_m, tiles_n, steps = e.ceil_div(m, tile_m), e.ceil_div(n, tile_n), e.ceil_div(k, tile_k)
    a_by_row, b_by_row = (order == "r" for order in layout[:2])

    with e.tasks(counter, e.index(e.index(tiles_m, tiles_n), e.index(batches, split_k))) as task:
        rest, tile_column = e.divmod(task, tiles_n)
        rest, tile_row = e.divmod(rest, tiles_m)
        part, batch = e.divmod(rest, batches)
        top, left = e.index(tile_row, tile_m), e.index(tile_column, tile_n)
        rows, columns = e.least(tile_m, e.ir.sub(m, top)), e.least(tile_n, e.ir.sub(n, left))
        with e.loop(e.index(rows, tile_n)) as offset:
            e.store(F32(0), c_tile, offset)

        begin = e.ir.sdiv(e.index(part, steps), split_k)
        with e.loop(e.ir.sdiv(e.index(part, steps, steps), split_k), begin) as step:
            front = e.index(step, tile_k)
            depth = e.least(tile_k, e.ir.sub(k, front))
            # A is copied as it lies. B always ends up with its columns side by side.
            if a_by_row:
                origin = e.index(e.index(batch, m, top), k, front)
                _pack(e, dtype, a, origin, k, (rows, depth), a_tile, (tile_k, 1))
            else:
                origin = e.index(e.index(batch, k, front), m, top)
                _pack(e, dtype, a, origin, m, (depth, rows), a_tile, (tile_m, 1))
            if b_by_row:
                origin = e.index(e.index(batch, k, front), n, left)
                _pack(e, dtype, b, origin, n, (depth, columns), b_tile, (tile_n, 1))
            else:
                origin = e.index(e.index(batch, n, left), k, front)
                _pack(e, dtype, b, origin, k, (columns, depth), b_tile, (1, tile_n))
            a_strides = (tile_k, 1) if a_by_row else (1, tile_m)
            _accumulate(e, a_tile, a_strides, b_tile, c_tile, tile_n, (rows, columns, depth))

        origin = e.index(e.index(e.index(part, batches, batch), m, top), n, left)
        with e.ir.if_else(e.ir.icmp_signed("==", split_k, I64(1))) as (whole, sliced):
            for branch, output, kind in ((whole, c, dtype), (sliced, workspace, "fp32")):
                with branch, e.loop(rows) as row, e.loop(columns) as column:
                    value = e.load(c_tile, e.index(row, tile_n, column))
                    e.store(value, output, e.index(row, n, e.ir.add(origin, column)), kind)
    e.finish()


def _pack(
    e: Emitter,
    dtype: str,
    source: Value,
    origin: Value,
    leading: Value,
    extent: tuple[Value, Value],
    tile: Value,
    strides: tuple[Value, Value],
) -> None:
    """Copy `extent` (lines, and elements along each) from `source` into an fp32 tile."""
    with e.loop(extent[0]) as line, e.loop(extent[1]) as along:
        value = e.load(source, e.index(line, leading, e.ir.add(origin, along)), dtype)
        e.store(value, tile, e.index(line, strides[0], e.index(along, strides[1])))


def _accumulate(
    e: Emitter,
    a_tile: Value,
    a_strides: tuple[Value, Value],
    b_tile: Value,
    c_tile: Value,
    width: Value,
    extent: tuple[Value, Value, Value],
) -> None:
    """c_tile += a_tile b_tile. Blocks at a ragged edge also compute margins that are never read."""
    rows, columns, depth = extent
    name = f"llvm.fmuladd.v{_COLUMNS}f32"
    multiply_add = ir.Function(e.ir.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), name)
    first_lane = ir.VectorType(I32, _COLUMNS)([0] * _COLUMNS)

    def vector_at(tile: Value, row: Value, column: Value) -> Value:
        return e.ir.bitcast(e.address(tile, e.index(row, width, column)), _VECTOR.as_pointer())

    with e.loop(columns, step=_COLUMNS) as column, e.loop(rows, step=_ROWS) as top:
        block = [e.index(top, 1, row) for row in range(_ROWS)]
        sums = [e.variable(e.ir.load(vector_at(c_tile, row, column), align=4)) for row in block]
        with e.loop(depth) as term:
            right = e.ir.load(vector_at(b_tile, term, column), align=4)
            for row, total in zip(block, sums, strict=True):
                value = e.load(a_tile, e.index(row, a_strides[0], e.index(term, a_strides[1])))
                lane = e.ir.insert_element(_VECTOR(None), value, I32(0))
                left = e.ir.shuffle_vector(lane, lane, first_lane)
                e.ir.store(e.ir.call(multiply_add, [left, right, e.ir.load(total)]), total)
        for row, total in zip(block, sums, strict=True):
            e.ir.store(e.ir.load(total), vector_at(c_tile, row, column), align=4)


def _sum_slices(module: Value, dtype: str) -> None:
    e = Emitter(module, "sum_slices", 5)
    counter, workspace, c, count, split_k = e.arguments
    with e.tasks(counter, e.ceil_div(count, I64(REDUCE_BLOCK))) as task:
        start = e.index(task, REDUCE_BLOCK)
        stop = e.least(e.index(start, 1, REDUCE_BLOCK), count)
        with e.loop(split_k, 1) as part, e.loop(stop, start) as offset:
            later = e.load(workspace, e.index(part, count, offset))
            e.store(e.ir.fadd(e.load(workspace, offset), later), workspace, offset)
        with e.loop(stop, start) as offset:
            e.store(e.load(workspace, offset), c, offset, dtype)
    e.finish()
