"""A kernel that holds the stream while the host queues launches behind it."""

import triton
import triton.language as tl

from tilewright.gpu_runner.kernels.launches import Launch, integer, pointer, unpipelined


@triton.jit
def spin(flag: tl.tensor, polls: tl.tensor, ON_AMD: tl.constexpr) -> None:
    # NVIDIA's compiler rereads memory for `volatile`, and AMD's for ".cv". From Triton 3.8, ptxas
    # is given both if both are asked for, and refuses them.
    while (polls > 0) & (tl.load(flag, cache_modifier=".cv" if ON_AMD else "", volatile=True) == 0):
        polls -= 1
    tl.store(flag + 1, polls.to(tl.int32))  # without an effect, the loop would be removed


def delay(polls: int, arch: str) -> Launch:
    """Describe a wait until the host sets the first of the two int32 in `flag`, or for `polls`."""
    arguments = [pointer("flag", "i32"), integer("polls", polls)]
    return Launch.of(spin, 1, arguments, {"ON_AMD": not arch.startswith("sm_")}, unpipelined(1))
