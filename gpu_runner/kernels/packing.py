"""The layout of preshuffled weights: panels of columns, each a sequence of small blocks along K.

A tile of B is then a few long contiguous runs of memory, whatever k is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_COLUMNS, BLOCK_TERMS = 16, 32


def packed_sizes(k: int, n: int) -> tuple[int, int]:
    """Return k and n, rounded up to whole blocks."""
    return k + -k % BLOCK_TERMS, n + -n % BLOCK_COLUMNS


def pack(weights: NDArray[Any]) -> NDArray[Any]:
    """Rearrange B[k, n] as [panel, block, column, k in block]. The padding is never read."""
    k, n = weights.shape
    depth, width = packed_sizes(k, n)
    padded = np.pad(weights, [(0, depth - k), (0, width - n)])
    blocks = padded.reshape(-1, BLOCK_TERMS, width // BLOCK_COLUMNS, BLOCK_COLUMNS)
    return np.ascontiguousarray(blocks.transpose(2, 0, 3, 1))
