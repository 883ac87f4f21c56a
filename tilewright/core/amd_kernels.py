"""Chooses the Triton kernels that are worth sampling on AMD GPUs, from their LDS and registers."""

import itertools
from collections.abc import Iterator

from tilewright.core.dtypes import element_bytes
from tilewright.core.families import Axis
from tilewright.core.gemm_tiles import (
    extra_block,
    suits_fused_reduction,
    takes_two_blocks,
    with_fused_reduction,
)
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.base import Variant
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.targets import Target

MATRIX_INSTRUCTION = Axis("matrix_instr_nonkdim", (16, 32), backend="hip")  # the side of an MFMA
COMPILER_AXES = (
    MATRIX_INSTRUCTION,
    Axis("waves_per_eu", (0, 1, 2, 4, 6, 8), backend="hip"),  # spill until so many fit; 0 never
    Axis("kpack", (1, 2), backend="hip"),  # instructions fed by one read of LDS
)
CACHE_AXES = (
    Axis("cache_modifier", ("none", "cg"), backend="hip"),  # of the loads of B
    Axis("group_m", (1, 4, 8), build_time=False, backend="hip"),  # rows of tiles that run together
    Axis("xcds", (1, 2, 4, 6, 8), build_time=False, backend="hip"),  # of the XCD remap; 1 is none
)

# The rows of a tile of a row-major C, with the columns that are sampled for them.
_TILE_COLUMNS = {
    4: (16, 32),
    8: (16, 32, 64),
    16: (16, 32, 64, 128),
    32: (16, 32, 64, 128),
    64: (16, 32, 64, 128, 256),
    128: (32, 64, 128, 160, 192, 256),
    256: (64, 128, 160, 192, 256),
}
_MAX_STEP_BYTES, _MAX_ROW_BYTES = 64 << 10, 1024  # of the loads of one K step
_CUS_PER_XCD = {"gfx942": 38, "gfx950": 32}
_RDNA_REGISTERS = 180  # of a lane's 256 VGPRs. Addresses and operands take the rest


def _is_cdna(target: Target) -> bool:
    return target.arch.startswith("gfx9")


def _lanes(kernel: Config, target: Target) -> int:
    return kernel.get_int("warps") * (64 if _is_cdna(target) else 32)


def _step_bytes(kernel: Config, variant: Variant) -> int:
    tile_m, tile_n, tile_k = kernel.tile
    return int((tile_m + tile_n) * tile_k * element_bytes(variant.dtype))


def lds_bytes(kernel: Config, variant: Variant, target: Target) -> int:
    """Estimate the LDS of a kernel's main loop.

    gfx950 loads straight into padded buffers. Elsewhere the last stage lives in registers.
    """
    step, stages = _step_bytes(kernel, variant), kernel.get_int("stages")
    if variant.scaling == "block":
        step += 4 * sum(kernel.tile[:2])  # the scales may be staged too
    return step * stages * 17 // 16 if target.arch == "gfx950" else step * max(1, stages - 1)


def fits_on_amd(kernel: Config, variant: Variant, target: Target) -> bool:
    """Return whether a kernel fits the LDS and, on RDNA, the registers."""
    tile_m, tile_n, _ = kernel.tile
    sums = tile_m * tile_n * (2 if variant.scaling == "block" else 1)
    registers = (sums + _step_bytes(kernel, variant) // 2) // _lanes(kernel, target)
    return lds_bytes(kernel, variant, target) <= target.shared_bytes and (
        _is_cdna(target) or registers <= _RDNA_REGISTERS
    )


def instruction_sides(kernel: Config, target: Target) -> tuple[int, ...]:
    """Return the levels of `matrix_instr_nonkdim` that give different code."""
    return (16, 32) if _is_cdna(target) and min(kernel.tile[:2]) >= 64 else (16,)


def gemm_kernels(variant: Variant, target: Target) -> Iterator[Config]:
    """List the GEMM kernels to sample.

    The compiler's options, the cache options and the reduction are varied one at a time. Crossing
    them would give many times more kernels than a day can time.
    """
    for kernel in _pipelines(variant, target):
        compiler_options = _compiler_options(kernel, variant, target)
        usual, *others = _cache_options(kernel, target)
        combinations = [options | usual for options in compiler_options]
        combinations += [compiler_options[0] | options for options in others]
        configs = [Config.of({**kernel.axes, **options}) for options in combinations]
        if suits_fused_reduction(kernel) and kernel.get_int("stages") == 2:
            configs.append(with_fused_reduction(configs[0]))
        yield from configs if variant.layout[2] == "r" else map(Config.transposed, configs)


def _pipelines(variant: Variant, target: Target) -> Iterator[Config]:
    """List the combinations of tile, stages and warps."""
    for rows, widths in _TILE_COLUMNS.items():
        for columns, stages, warps in itertools.product(widths, (2, 3), (1, 4, 8)):
            for depth in _depths(rows, columns, variant, target):
                tile = {"tile_m": rows, "tile_n": columns, "tile_k": depth}
                kernel = Config.of({**tile, "stages": stages, "warps": warps})
                step, area = _step_bytes(kernel, variant), rows * columns
                suits_warps = {
                    1: rows < 16 and step <= 12 << 10,
                    4: area <= 128 * 128,
                    8: area >= 64 * 128 or (rows >= 16 and step >= 32 << 10),
                }[warps]
                if suits_warps and step <= _MAX_STEP_BYTES and fits_on_amd(kernel, variant, target):
                    yield kernel


def _depths(rows: int, columns: int, variant: Variant, target: Target) -> list[int]:
    """Return the levels of `tile_k`. A small tile needs depth to keep enough loads in flight."""
    area, size = rows * columns, element_bytes(variant.dtype)
    if rows < 16 and (not _is_cdna(target) or variant.dtype == "fp32"):
        return []
    if extra_block(columns):
        return [64] if takes_two_blocks(variant) else []
    if variant.dtype == "fp32":  # the products may be unrolled FMAs: deep or large tiles spill
        return [32] if area <= 128 * 128 else []
    if variant.scaling == "block":  # a step has one scale, and its sum needs registers of its own
        return [SCALE_BLOCK] if area <= 128 * 128 else []
    shallowest = 128 if rows < 16 else 32 if area >= 128 * 128 and size > 1 else 64
    depths = (32, 64, 128, 256, 512, 1024)
    return [depth for depth in depths if depth >= shallowest and depth * size <= _MAX_ROW_BYTES]


def _compiler_options(
    kernel: Config, variant: Variant, target: Target
) -> list[dict[str, AxisValue]]:
    """Offer an option only where it can change the code, so that no kernel is built twice."""
    tile_m, tile_n, tile_k = kernel.tile
    accumulators = tile_m * tile_n // _lanes(kernel, target)
    waves = 2 if accumulators >= 64 else 4 if accumulators >= 32 else 0
    workgroups = target.shared_bytes // lds_bytes(kernel, variant, target)
    # A CU has four SIMDs on CDNA, and two on RDNA.
    reachable = workgroups * kernel.get_int("warps") // (4 if _is_cdna(target) else 2)
    has_kpack = _is_cdna(target) and target.arch != "gfx950" and variant.dtype != "fp32"
    levels = [(side, 0, 1) for side in instruction_sides(kernel, target)]
    if 0 < waves <= reachable:
        levels.append((16, waves, 1))
    if has_kpack and tile_m >= 16 and tile_k <= 128:
        levels.append((16, 0, 2))
    names = [axis.name for axis in COMPILER_AXES]
    return [dict(zip(names, values, strict=True)) for values in levels]


def _cache_options(kernel: Config, target: Target) -> list[dict[str, AxisValue]]:
    """Return the usual cache options of a tile, followed by those that differ in one axis."""
    xcds = target.cu_count // _CUS_PER_XCD.get(target.arch, target.cu_count)
    xcds = xcds if xcds in CACHE_AXES[-1].levels else 1
    tile_m, tile_n, _ = kernel.tile
    # A short tile is for a short A: there are few rows of tiles to group, and B is read once.
    is_short = tile_m < 64
    usual: dict[str, AxisValue] = {
        "cache_modifier": "none",
        "group_m": 1 if is_short else 4,
        "xcds": xcds,
    }
    changes: list[dict[str, AxisValue]] = [{}]
    if is_short and tile_m * tile_n <= 64 * 64:
        changes += [{"cache_modifier": "cg"}]
    if extra_block(tile_n):
        return [usual]
    if not is_short:
        changes += [{"group_m": 1}, {"group_m": 8}]
    if not is_short and xcds > 1:
        changes += [{"xcds": 1}]
    return [usual | change for change in changes]
