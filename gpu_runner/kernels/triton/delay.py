"""A kernel that holds the stream while the host queues launches behind it."""

import triton
import triton.language as tl

from tilewright.gpu_runner.kernels.launches import Launch, integer, pointer, unpipelined


@triton.jit
def spin(sink: tl.tensor, iterations: tl.tensor) -> None:
    value = tl.load(sink)
    for _ in range(iterations):
        value = value * 0.5 + 1.0
    tl.store(sink, value)


def delay(iterations: int) -> Launch:
    return Launch.of(
        spin, 1, [pointer("sink", "fp32"), integer("iterations", iterations)], {}, unpipelined(1)
    )
