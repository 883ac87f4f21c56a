"""Counts how many of AITER's tuned Triton GEMM configs lie in the built-in search space.

python -m benchmarks.aiter_tiles AITER/aiter/ops/triton/configs/gemm
"""

import argparse
import json
import re
from functools import cache
from pathlib import Path

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import BUILT_IN_TARGETS

# The plain and batched GEMMs, in 16 and in 8 bits.
_FILE = re.compile(r"(gfx942|gfx950|gfx1201)-(?:BATCHED_)?GEMM-(A16W16|A8W8)(?:-[NB]=.*)?\.json")
_KEYS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps", "num_stages")


@cache
def sampled_kernels(arch: str, kind: str) -> set[tuple[int, ...]]:
    """Return the tile, warps and stages of each kernel that is sampled."""
    problem = Gemm(8192, 8192, 8192, "fp8" if kind == "A8W8" else "bf16")
    configs = BUILT_IN_FAMILIES["triton_splitk"].configs(problem, BUILT_IN_TARGETS[arch])
    return {(*each.tile, each.get_int("warps"), each.get_int("stages")) for each in configs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    entries = tiles = kernels = 0
    for path in parser.parse_args().folder.iterdir():
        if match := _FILE.fullmatch(path.name):
            sampled = sampled_kernels(*match.groups())
            for entry in json.loads(path.read_text()).values():
                if isinstance(entry, dict):
                    kernel = tuple(entry[key] for key in _KEYS)
                    entries += 1
                    tiles += any(each[:3] == kernel[:3] for each in sampled)
                    kernels += kernel in sampled
    print(f"Of {entries} configs: the tile of {tiles}; the tile, warps and stages of {kernels}.")


if __name__ == "__main__":
    main()
