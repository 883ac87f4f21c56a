"""Facts about the tuned files of vLLM 0.36 and SGLang 1.0: their names, keys and defaults.

An export needs these where no server is installed. Where one is, its own functions are asked too.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import (
    Experts,
    Layer,
    is_block_fp8_linear,
    is_moe,
    split_problem,
)
from tilewright.core.targets import Target, models_named_in

VLLM, SGLANG = "vllm", "sglang"
SERVER_TITLES = {VLLM: "vLLM", SGLANG: "SGLang"}
# These name the folder of the MoE files.
FOLDER_VARIABLES = {VLLM: "VLLM_TUNED_CONFIG_FOLDER", SGLANG: "SGLANG_MOE_CONFIG_DIR"}

TILE_KEYS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_COMMON_KEYS = (*TILE_KEYS, "GROUP_SIZE_M", "num_warps", "num_stages")
_AMD_KEYS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")
FILE_KEYS = (*_COMMON_KEYS, *_AMD_KEYS, "USE_TMA", "SPLIT_K", "SWAP_AB")
# The learner and the exports know a GEMM's tile by these names.
_GEMM_AXES = dict(zip(TILE_KEYS, ("tile_m", "tile_n", "tile_k"), strict=True))
_KEY_BY_AXIS = {
    **{key.lower(): key for key in FILE_KEYS},
    **{axis: key for key, axis in _GEMM_AXES.items()},
}
_DOWN = "DOWN_"  # starts the axes that are for the second GEMM alone
_LOW_SHARED_BYTES = 128 * 1024
# The device that each target usually is, by the name that torch gives it.
_USUAL_DEVICES = {
    "h100": "NVIDIA H100 80GB HBM3", "h200": "NVIDIA H200", "b200": "NVIDIA B200",
    "sm_100_148": "NVIDIA B200", "gfx942": "AMD Instinct MI300X", "mi325x": "AMD Instinct MI325X",
    "gfx942_80": "AMD Instinct MI308X", "gfx950": "AMD Instinct MI350X",
    "mi355x": "AMD Instinct MI355X",
}  # fmt: skip


def server_of(family: str) -> str | None:
    """Return the server whose kernel a family times, which is the one in the family's name."""
    return next((server for server in SERVER_TITLES if server in family.lower()), None)


def reads_a_file(variant: Variant) -> bool:
    """Return whether the servers have a Triton kernel with a tuned file for this variant."""
    if not is_moe(variant):
        return is_block_fp8_linear(variant)
    dtype, scaling = variant.tags["dtype"], variant.tags.get("scaling", "none").lower()
    if dtype == "fp8":
        return scaling in ("tensor", "rowwise", "block")
    return dtype in ("bf16", "fp16") and scaling == "none"


def device_name(server: str, target: Target, reported: str | None) -> str | None:
    """Return the server's name for a device, from the name that its driver `reported`, if any."""
    usual = _USUAL_DEVICES.get(target.name)
    if not reported or not re.match("(?i)nvidia|amd|tesla|quadro|radeon", reported):
        return usual
    if server == VLLM and target.arch.startswith("gfx94"):
        # vLLM goes by the PCI id, so a virtual function or an unnamed card gets the model's name.
        models = models_named_in(reported)
        return f"AMD Instinct {models.pop()}" if len(models) == 1 else usual or reported
    return reported


def file_name(server: str, layer: Layer, device: str) -> str:
    """Return the name of the file that the server looks for, on the device of that name."""
    device = re.sub(r"[\s/\0]+", "_", device.strip())
    space = " " if server == SGLANG else ""
    if not isinstance(layer, Experts):
        block = f"block_shape=[{SCALE_BLOCK},{space}{SCALE_BLOCK}]"
        return f"N={layer.n},K={layer.k},device_name={device},dtype=fp8_w8a8,{block}.json"
    if server == VLLM and "H200" in device.split("_"):
        device = "NVIDIA_H200"
    name = f"E={layer.experts},N={layer.width},device_name={device}"
    if layer.dtype == "fp8":
        name += ",dtype=fp8_w8a8"
    if layer.scaling == "block":
        name += f",block_shape=[{layer.block},{space}{layer.block}]"
    if server == SGLANG and layer.scaling == "rowwise":
        name += ",per_channel_quant=True"
    return f"{name}.json"


def to_config(entry: Mapping[str, Any], layer: Layer, target: Target) -> Config:
    """Return the config that an entry of a file launches, with Triton's defaults filled in."""
    axes = {"num_warps": 4, "num_stages": 2 if target.backend == "hip" else 3, **entry}
    # The MoE kernels have no split, and the linear one's is 1 unless it is given.
    if isinstance(layer, Experts) or axes.get("SPLIT_K") == 1:
        axes.pop("SPLIT_K", None)
    if not isinstance(layer, Experts):
        axes = {_GEMM_AXES.get(key, key.lower()): value for key, value in axes.items()}
    return Config.of(axes)


def to_entry(config: Config) -> dict[str, Any]:
    """Return a config under the keys of a server's file, in their usual order."""
    entry = {_KEY_BY_AXIS.get(axis.lower(), axis): value for axis, value in config.items}
    return {key: entry[key] for key in _COMMON_KEYS if key in entry} | entry


def join_entries(first: Mapping[str, Any], second: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return one entry for both GEMMs of SGLang's experts. A `_down` file gives the second's."""
    if not second or second == first:
        return dict(first)
    return {**first, **{f"{_DOWN}{k}": v for k, v in second.items() if k != "BLOCK_SIZE_M"}}


def split_entry(entry: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries of the first GEMM and of the second, which share the height of a tile."""
    first = {key: value for key, value in entry.items() if not key.startswith(_DOWN)}
    second = {key.removeprefix(_DOWN): value for key, value in entry.items() if key not in first}
    return first, {"BLOCK_SIZE_M": first.get("BLOCK_SIZE_M"), **second} if second else dict(first)


def down_file_name(name: str) -> str:
    return f"{name.removesuffix('.json')}_down.json"


def is_valid_entry(server: str, layer: Layer, entry: Mapping[str, Any], target: Target) -> bool:
    """Return whether the server can launch an entry, and would get the right result from it.

    Keys become the keywords of a launch, so an unknown one raises. The kernels read one scale for
    each step along K, so a step must not span two blocks.
    """
    first, second = split_entry(entry)
    if first != entry:
        halves = (is_valid_entry(server, layer, half, target) for half in (first, second))
        return server == SGLANG and isinstance(layer, Experts) and all(halves)
    allowed = {*_COMMON_KEYS, *(_AMD_KEYS if target.backend == "hip" else ())}
    if isinstance(layer, Experts):
        allowed.add("USE_TMA")
    elif server == SGLANG and target.arch == "sm_90":
        allowed |= {"SPLIT_K", "SWAP_AB"}
    if not {*TILE_KEYS, "GROUP_SIZE_M"} <= entry.keys() <= allowed:
        return False
    if not all(isinstance(value, int) for value in entry.values()):
        return False
    if layer.scaling != "block" or (server == VLLM and isinstance(layer, Experts)):  # it clamps
        return True
    block, tile_k = (
        layer.block if isinstance(layer, Experts) else SCALE_BLOCK,
        entry["BLOCK_SIZE_K"],
    )
    return bool(tile_k > 0 and block % tile_k == 0)


def default_config(server: str, layer: Layer, tokens: int, target: Target) -> Config:
    """Return what the server launches when it finds no file."""
    if not isinstance(layer, Experts):
        values = (64, SCALE_BLOCK, SCALE_BLOCK, 32, 4, 2 if server == VLLM else 3)
    elif server == VLLM:
        values = _vllm_moe_default(layer, tokens, target.backend == "hip")
    else:
        values = _sglang_moe_default(layer, tokens, target)
    return to_config(dict(zip(_COMMON_KEYS, values, strict=True)), layer, target)


_Values = tuple[int, int, int, int, int, int]  # of `_COMMON_KEYS`


def _vllm_moe_default(layer: Experts, tokens: int, is_amd: bool) -> _Values:
    if layer.scaling == "block":
        is_narrow = not is_amd and tokens <= 8 and layer.block % 64 == 0
        stages = 2 if is_amd else 4 if is_narrow and tokens <= 4 else 3
        tile_m, tile_n = 16 if tokens <= 64 else 64, 64 if is_narrow else layer.block
        return tile_m, tile_n, layer.block, 1 if tokens <= 16 else 32, 4, stages
    return (
        next((tile for most, tile in ((32, 16), (96, 32), (512, 64)) if tokens <= most), 128),
        64 if tokens <= 64 else 128,
        128 if layer.dtype == "fp8" or tokens <= 64 else 64,
        16 if tokens // layer.experts > 128 else 1,
        4 if tokens <= 128 else 8,
        2 if is_amd else 4 if tokens <= 32 else 3,
    )


def _sglang_moe_default(layer: Experts, tokens: int, target: Target) -> _Values:
    is_amd, is_few = target.backend == "hip", tokens <= layer.experts
    stages = 2 if is_amd else 3
    if layer.scaling == "block":
        return 64, layer.block, layer.block, 32, 4, stages
    if layer.dtype != "fp8":
        return (16, 32, 64, 1, 4, stages) if is_few else (64, 64, 32, 8, 4, stages)
    if not is_amd and target.shared_bytes < _LOW_SHARED_BYTES:
        return (32, 64, 256, 1, 4, 4) if is_few else (64, 128, 256, 64, 4, 2)
    stages = 2 if is_amd else 4
    return (64, 128, 128, 1, 4, stages) if is_few else (128, 256, 128, 32, 8, stages)


def baseline_defaults(default: Callable[[int], Config], tokens: int) -> list[Config]:
    """Return the default, and the next one if it changes here: it must be beaten just above."""
    return list(dict.fromkeys((default(tokens), default(tokens + 1))))


def baselines_of(family: str) -> Callable[[Problem, Target], list[Config]] | None:
    """Return what gives a problem's default, for a server's family that is known only by name."""
    if not (server := server_of(family)):
        return None

    def baselines(problem: Problem, target: Target) -> list[Config]:
        if not reads_a_file(problem.variant):
            return []
        layer, tokens = split_problem(problem)
        return baseline_defaults(partial(default_config, server, layer, target=target), tokens)

    return baselines
