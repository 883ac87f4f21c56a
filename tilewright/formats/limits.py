"""How much an input may hold. A few kilobytes can unpack to more than any disk or memory."""

from tilewright.core.errors import TilewrightError

LONGEST_LINE = 64 << 20  # characters: Tensile's header names every solution, in some 30 million
MOST_MEMBERS = 100_000  # of an archive, with those of the archives inside it
DEEPEST_NESTING = 3  # archives, one inside another

_MOST_UNPACKED = 8 << 30  # bytes
_ALWAYS_ALLOWED = 64 << 20
_HIGHEST_RATIO = 250  # real results pack to between a 3rd and an 80th


class PastLimit(TilewrightError):
    """Stops a whole archive, where a member that is only damaged does not."""


def check_unpacked(origin: object, packed: int, unpacked: int) -> None:
    if unpacked > _MOST_UNPACKED:
        excess = f"{_MOST_UNPACKED >> 30} GiB"
    elif unpacked > max(_ALWAYS_ALLOWED, _HIGHEST_RATIO * packed):
        excess = f"{_ALWAYS_ALLOWED >> 20} MiB and {_HIGHEST_RATIO} times its size"
    else:
        return
    raise PastLimit(
        f"{origin} unpacks to over {excess}, which is the limit. If you trust it, unpack it first."
    )
