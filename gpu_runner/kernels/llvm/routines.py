"""The inner loops. They are slow to compile, so all ops and layouts share these few."""

from functools import cache

from llvmlite import ir

from tilewright.gpu_runner.kernels.llvm.emitter import F32, I32, Emitter, JitFunction, Value

# The block of C that is held in registers. Tiles are multiples of it.
_ROWS, _COLUMNS = 4, 16
_VECTOR = ir.VectorType(F32, _COLUMNS)
REDUCE_BLOCK = 4096

# A block is `lines` contiguous runs of `length` elements. A step is the distance between two runs.
_BLOCK_PARAMETERS = ("source", "source_step", "target", "target_step", "lines", "length")


@cache
def copy(source: str, target: str) -> JitFunction:
    e = Emitter(f"copy_{source}_{target}", _BLOCK_PARAMETERS)
    with e.loop(e["lines"]) as line, e.loop(e["length"]) as position:
        value = e.load(e["source"], e.index(line, e["source_step"], position), source)
        e.store(value, e["target"], e.index(line, e["target_step"], position), target)
    return e.compile(vectorize=True)


@cache
def transpose(source: str) -> JitFunction:
    """Return a routine that copies each run of the source to a column of an fp32 target."""
    e = Emitter(f"transpose_{source}", _BLOCK_PARAMETERS)
    with e.loop(e["lines"]) as line, e.loop(e["length"]) as position:
        value = e.load(e["source"], e.index(line, e["source_step"], position), source)
        e.store(value, e["target"], e.index(position, e["target_step"], line))
    return e.compile()


@cache
def scale(source: str) -> JitFunction:
    """Return a routine that multiplies an fp32 target by the source, element by element."""
    e = Emitter(f"scale_{source}", _BLOCK_PARAMETERS)
    with e.loop(e["lines"]) as line, e.loop(e["length"]) as position:
        value = e.load(e["source"], e.index(line, e["source_step"], position), source)
        offset = e.index(line, e["target_step"], position)
        e.store(e.ir.fmul(e.load(e["target"], offset), value), e["target"], offset)
    return e.compile(vectorize=True)


@cache
def clear() -> JitFunction:
    e = Emitter("clear", ("target", "length"))
    with e.loop(e["length"]) as offset:
        e.store(F32(0), e["target"], offset)
    return e.compile(vectorize=True)


@cache
def accumulate() -> JitFunction:
    """Return a routine for c += a b on fp32 tiles. At an edge it also computes unused padding."""
    sizes = ("a_row", "a_term", "width", "rows", "columns", "depth")
    e = Emitter("accumulate", ("a", "b", "c", *sizes))
    name = f"llvm.fmuladd.v{_COLUMNS}f32"
    multiply_add = ir.Function(e.ir.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), name)
    first_lane = ir.VectorType(I32, _COLUMNS)([0] * _COLUMNS)

    def vector_at(tile: str, row: Value, column: Value) -> Value:
        address = e.address(e[tile], e.index(row, e["width"], column))
        return e.ir.bitcast(address, _VECTOR.as_pointer())

    with e.loop(e["columns"], step=_COLUMNS) as column, e.loop(e["rows"], step=_ROWS) as top:
        block = [e.add(top, row) for row in range(_ROWS)]
        sums = [e.variable(e.ir.load(vector_at("c", row, column), align=4)) for row in block]
        with e.loop(e["depth"]) as term:
            right = e.ir.load(vector_at("b", term, column), align=4)
            for row, total in zip(block, sums, strict=True):
                value = e.load(e["a"], e.index(row, e["a_row"], e.index(term, e["a_term"])))
                lane = e.ir.insert_element(_VECTOR(None), value, I32(0))
                left = e.ir.shuffle_vector(lane, lane, first_lane)
                e.ir.store(e.ir.call(multiply_add, [left, right, e.ir.load(total)]), total)
        for row, total in zip(block, sums, strict=True):
            e.ir.store(e.ir.load(total), vector_at("c", row, column), align=4)
    return e.compile(vectorize=True)


@cache
def sum_slices(target: str) -> JitFunction:
    e = Emitter(f"sum_slices_{target}", ("counter", "workspace", "c", "count", "split_k"))
    workspace, count = e["workspace"], e["count"]
    with e.tasks(e.ceil_div(count, REDUCE_BLOCK)) as task:
        start = e.index(task, REDUCE_BLOCK)
        stop = e.minimum(e.add(start, REDUCE_BLOCK), count)
        with e.loop(e["split_k"], 1) as part, e.loop(stop, start) as offset:
            later = e.load(workspace, e.index(part, count, offset))
            e.store(e.ir.fadd(e.load(workspace, offset), later), workspace, offset)
        operands = e.advance(workspace, start), 0, e.advance(e["c"], start, target), 0
        e.call(copy("fp32", target), *operands, 1, e.sub(stop, start))
    return e.compile(vectorize=True)
