"""Drives SGLang's fused-MoE and block-fp8 linear kernels."""

from types import SimpleNamespace
from typing import Any

import triton

from tilewright.core.families import ceil_div
from tilewright.core.servers import join_entries
from tilewright.gpu_runner.server_kernels.driver import Entry, ServerDriver, Silent, call_by_name
from tilewright.gpu_runner.server_kernels.operands import MoeOperands, SortedSlots, sort_slots
from tilewright.gpu_runner.server_kernels.source import SourceModule


class SglangDriver(ServerDriver):
    MOE_MODULE = "sglang.kernels.ops.moe.fused_moe_triton_kernels"
    LOOKUP_MODULE = "sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe_triton_config"
    LINEAR_MODULE = "sglang.kernels.ops.gemm.fp8_kernel"
    LINEAR_FUNCTION = "w8a8_block_fp8_matmul_triton"
    UNCOMPUTED = 0.0

    _scales: object = None  # of the activations that are being launched

    def stand_ins(self) -> dict[str, object]:
        is_hopper = self.capability // 10 == 9
        deterministic = SimpleNamespace(enable_deterministic_inference=False)
        answers = {
            "is_cuda": not self.is_amd,
            "is_hip": self.is_amd,
            "is_xpu": False,
            "is_sm90_supported": is_hopper,
            "is_gfx95_supported": "gfx95" in self.target.arch,
            "is_gfx1250_supported": self.target.arch == "gfx1250",
            "is_arch_support_pdl": self.capability >= 90 and not triton.knobs.runtime.interpret,
            "is_batch_invariant_mode_enabled": False,
            "get_device_name": self.device_name,
            "get_moe_padding_size": 0,
            "get_exec": SimpleNamespace(deterministic=deterministic),
            "get_context": SimpleNamespace(is_config_namespace_published=lambda _: False),
            "get_platform": SimpleNamespace(is_sm90=is_hopper),
            "_get_cuda_shared_memory_per_block_optin": None
            if self.is_amd
            else self.target.shared_bytes,
        }
        # The launcher quantises its input. Ours is in fp8 already, so that only the GEMM is timed.
        quantisers = ("scaled_fp8_quant", "per_token_group_quant_fp8")
        return {
            **{name: lambda *_, answer=answer: answer for name, answer in answers.items()},
            **dict.fromkeys(quantisers, lambda values, *_, **__: (values, self._scales)),
            "_use_aiter": False,
            "log_info_on_rank0": Silent(),
        }

    def sort(self, operands: MoeOperands, entry: Entry) -> SortedSlots:
        slots, tile_m = operands.chosen.numel(), entry["BLOCK_SIZE_M"]
        # The slots of other ranks are one more run, whose tiles write zeros.
        capacity = slots + min(slots, operands.layer.experts + 1) * (tile_m - 1)
        return sort_slots(operands.chosen, tile_m, 4 * ceil_div(capacity, 4), keep_elsewhere=True)

    def keeps_sorted(self, second: Entry) -> bool:
        return bool(second.get("USE_TMA"))

    def launch_gemm(self, arguments: dict[str, Any]) -> None:
        self._scales = arguments["A_scale"]
        use_tma = bool(arguments["config"].pop("USE_TMA", False))  # it is no keyword of the kernel
        call_by_name(self.moe.invoke_fused_moe_kernel, {**arguments, "b_use_tma": use_tma})

    def moe_entry(self, lookup: SourceModule, arguments: dict[str, Any]) -> Entry:
        arguments = {**arguments, "return_down_config": True}
        first, (second, _) = call_by_name(lookup.try_get_optimal_moe_config, arguments)
        return join_entries(first, second)
