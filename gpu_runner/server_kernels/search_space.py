"""Lists the configs that are worth timing on a server's kernel."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cache

from tilewright.core import servers
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import Experts, Layer, split_problem
from tilewright.core.targets import Target

_LEVELS = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5),
}
_AMD_LEVELS = {"GROUP_SIZE_M": (1, 4, 32), "num_warps": (2, 4, 8), "num_stages": (2,)}
_CDNA_LEVELS = {"waves_per_eu": (0, 2), "matrix_instr_nonkdim": (16,)}
# SGLang has a second linear kernel for Hopper, which spreads a few tokens' work over the device.
_SPLIT_LEVELS = {
    "BLOCK_SIZE_M": (16, 32, 64), "BLOCK_SIZE_N": (64, 128), "GROUP_SIZE_M": (1,),
    "num_warps": (4,), "num_stages": (3, 4), "SPLIT_K": (1, 2, 4, 8), "SWAP_AB": (True,),
}  # fmt: skip
_MAX_SPLIT_TOKENS = 256
_MAX_ACCUMULATORS = 128  # for each thread; more are spilled from the registers
_MATRIX_ROWS = 64  # of Hopper's matrix instruction


def list_configs(server: str, problem: Problem, target: Target) -> list[Config]:
    """Return the configs that fit the device, less those with tiles far taller than the tokens."""
    layer, tokens = split_problem(problem)
    is_linear = not isinstance(layer, Experts)
    # A whole matrix instruction may win at one token, unless each expert needs one of its own.
    tallest = max(_MATRIX_ROWS if is_linear else 32, 2 * tokens)
    listed = _configs(layer, target, split=False)
    is_few = is_linear and tokens <= _MAX_SPLIT_TOKENS
    if is_few and (server, target.arch) == (servers.SGLANG, "sm_90"):
        listed = listed + _configs(layer, target, split=True)
    return [config for tile_m, config in listed if tile_m <= tallest]


@cache
def _configs(layer: Layer, target: Target, split: bool) -> list[tuple[int, Config]]:
    return [
        (entry["BLOCK_SIZE_M"], servers.to_config(entry, layer, target))
        for entry in _entries(layer, target, split)
        if _fits(entry, 1 if layer.dtype == "fp8" else 2, target)
    ]


def _entries(layer: Layer, target: Target, split: bool) -> Iterator[dict[str, int]]:
    levels: dict[str, tuple[int, ...]] = dict(_LEVELS)
    if target.backend == "hip":
        levels |= _AMD_LEVELS | (_CDNA_LEVELS if target.arch.startswith("gfx9") else {})
    if layer.scaling == "block":
        # A step along K reads one scale, and a shorter step only applies it more often.
        block = layer.block if isinstance(layer, Experts) else SCALE_BLOCK
        levels |= {"BLOCK_SIZE_M": (16, 32, 64, 128), "BLOCK_SIZE_K": (block,)}
    if split:
        levels |= _SPLIT_LEVELS
    for values in itertools.product(*levels.values()):
        entry = dict(zip(levels, values, strict=True))
        # A narrow tile reads the activations again and again. That pays only with few of them.
        is_small = entry["BLOCK_SIZE_M"] <= 32 and entry["num_warps"] <= 4
        if entry["BLOCK_SIZE_N"] > 32 or is_small or not isinstance(layer, Experts):
            yield entry


def _fits(entry: Mapping[str, int], element_bytes: int, target: Target) -> bool:
    m, n, k = (entry[key] for key in servers.TILE_KEYS)
    is_cdna = target.arch.startswith("gfx9")
    accumulators = m * n // (entry["num_warps"] * (64 if is_cdna else 32))
    # One stage is in registers, unless Hopper's matrix instruction reads it from shared memory.
    buffers = entry["num_stages"] - (target.backend == "hip" or m < _MATRIX_ROWS)
    shared_bytes = (m + n) * k * element_bytes * buffers
    return 4 <= accumulators <= _MAX_ACCUMULATORS and shared_bytes <= target.shared_bytes
