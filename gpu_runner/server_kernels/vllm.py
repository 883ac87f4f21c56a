"""Drives vLLM's fused-MoE and block-fp8 linear kernels."""

import inspect
import math
import os
import re
from types import SimpleNamespace
from typing import Any

from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import Experts, Layer
from tilewright.core.targets import Target
from tilewright.gpu_runner.server_kernels.driver import Entry, ServerDriver, call_by_name
from tilewright.gpu_runner.server_kernels.operands import (
    MoeOperands,
    SortedSlots,
    Tensor,
    sort_slots,
)

_LAYERS = "vllm.model_executor.layers"


class VllmDriver(ServerDriver):
    MOE_MODULE = LOOKUP_MODULE = f"{_LAYERS}.fused_moe.fused_moe"
    LINEAR_MODULE = f"{_LAYERS}.quantization.utils.fp8_utils"
    LINEAR_FUNCTION = "w8a8_triton_block_scaled_mm"
    UNCOMPUTED = math.nan

    def stand_ins(self) -> dict[str, object]:
        return {
            "current_platform": _Platform(self.target, self.capability, self.device_name),
            "envs": SimpleNamespace(
                VLLM_BATCH_INVARIANT=False,
                VLLM_TRITON_USE_TD=None,
                VLLM_TUNED_CONFIG_FOLDER=os.environ.get("VLLM_TUNED_CONFIG_FOLDER"),
            ),
            "moe_align_block_size": _align,
            "re": re,  # it imports the regex package under this name
            "on_gfx1250": lambda: self.target.arch == "gfx1250",
        }

    def sort(self, operands: MoeOperands, entry: Entry) -> SortedSlots:
        layer = operands.layer
        arguments = {
            "topk_ids": operands.chosen,
            "config": entry,
            "num_tokens": len(operands.chosen),
            "top_k_num": layer.top_k,
            "global_num_experts": layer.experts * layer.ep,
            # Only its presence matters, since the experts of other ranks are already marked.
            "expert_map": operands.chosen if layer.ep > 1 else None,
            "block_shape": layer.block_shape,
        }
        return SortedSlots(*call_by_name(self.moe._prepare_expert_assignment, arguments))

    def launch_gemm(self, arguments: dict[str, Any]) -> None:
        call_by_name(self.moe.invoke_fused_moe_triton_kernel, arguments)

    def untimed_files(self, layer: Layer) -> list[str]:
        if not isinstance(layer, Experts) or layer.block_shape != [SCALE_BLOCK] * 2:
            return []
        lookup, sizes = self.moe.get_moe_configs, (layer.experts, layer.width)
        is_known = "down_moe" in inspect.signature(lookup).parameters
        if not (is_known and lookup(*sizes, "fp8_w8a8", *layer.block_shape, down_moe=True)):
            return []
        return [
            "vLLM also has a _down file for this layer's second GEMM, which it uses only with "
            "DeepGEMM's E8M0 scales. These times are without it."
        ]


def _align(chosen: Tensor, tile_m: int, experts: int, *_: object, **__: object) -> SortedSlots:
    """Stand in for vLLM's compiled sort, with as many rows as it allocates."""
    slots = chosen.numel()
    capacity = slots + min(slots, experts) * (tile_m - 1)
    return sort_slots(chosen, tile_m, capacity, keep_elsewhere=False)


class _Platform:
    """Answers the questions that the kernels' launchers put to `current_platform`."""

    def __init__(self, target: Target, capability: int, name: str) -> None:
        self._backend, self._capability, self._name = target.backend, capability, name

    def is_cuda(self) -> bool:
        return self._backend == "cuda"

    def is_rocm(self) -> bool:
        return self._backend == "hip"

    def is_xpu(self) -> bool:
        return False

    def is_integrated_gpu(self, _: int = 0) -> bool:
        return False

    def get_device_name(self, _: int = 0) -> str:
        return self._name

    def is_device_capability(self, capability: int) -> bool:
        return self._capability == capability

    def is_device_capability_family(self, capability: int) -> bool:
        return self._capability // 10 == capability // 10

    def has_device_capability(self, capability: int) -> bool:
        return self._capability >= capability
