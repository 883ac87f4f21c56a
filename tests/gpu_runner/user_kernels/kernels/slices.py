import triton
import triton.language as tl


@triton.jit(do_not_specialize=["split"])
def sum_slices(
    slices, bias, out, m, n, split, out_batch, out_row, out_column, scale, negate, missed
):
    at, batch = tl.program_id(0) * 1024 + tl.arange(0, 1024), tl.program_id(1)
    total = tl.zeros((1024,), tl.int32)
    for piece in range(split):
        total += tl.load(slices + (batch * split + piece) * m * n + at, at < m * n, 0)
    value = scale * total + tl.load(bias + at % n)
    to = out + batch * out_batch + at // n * out_row + at % n * out_column
    tl.store(to, tl.where(negate, -value, value), (at < m * n) & (at != missed))
