"""Calls a server's own functions to launch its kernels, and to ask which configs it would use."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
import triton
import triton.language as tl

from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.servers import FILE_KEYS
from tilewright.core.serving_layers import Experts, Layer, Linear
from tilewright.core.targets import Target
from tilewright.gpu_runner.server_kernels.operands import (
    TORCH_DTYPES,
    LinearOperands,
    MoeOperands,
    SortedSlots,
    Tensor,
    linear_operands,
    moe_operands,
)
from tilewright.gpu_runner.server_kernels.source import SourceModule, SourcePackage

Entry = Mapping[str, Any]  # a config, under the keys of the server's files
Table = Mapping[int, Entry]  # a file's entries, by token count. An empty one stands for no file.
Operands = MoeOperands | LinearOperands

_LINEAR_LOOKUP = "get_w8a8_block_fp8_configs"
_TRITON_DTYPES = {torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}


class Silent:
    """Stands in for a logger, or for a function that only logs."""

    def __call__(self, *_: object, **__: object) -> None:
        return None

    def __getattr__(self, _: str) -> "Silent":
        return self


class _RecordedKernel:
    """Stands in for a kernel. It checks a launch's arguments, and keeps its keywords."""

    def __init__(self, kernel: Any, launches: list[Entry]) -> None:
        self._signature, self._launches = inspect.signature(kernel.fn), launches

    def __getitem__(self, _: object) -> Callable[..., None]:
        def launch(*args: object, **keywords: object) -> None:
            known = {key: None for key in keywords if key in self._signature.parameters}
            self._signature.bind(*args, **known)
            self._launches.append(keywords)

        return launch


class ServerDriver(ABC):
    """One server's source, on one device. With `dry`, launches are only recorded in `launches`."""

    # The modules with the MoE launch, the MoE files' lookup, and the block-fp8 linear layer.
    MOE_MODULE: ClassVar[str]
    LOOKUP_MODULE: ClassVar[str]
    LINEAR_MODULE: ClassVar[str]
    LINEAR_FUNCTION: ClassVar[str]
    # What the output holds in other ranks' slots. A check fills new tensors with NaN.
    UNCOMPUTED: ClassVar[float]

    def __init__(self, folder: Path, target: Target, device_name: str, dry: bool = False) -> None:
        self.target, self.device_name = target, device_name
        self.is_amd = target.backend == "hip"
        self.capability = 0 if self.is_amd else int(target.arch.removeprefix("sm_"))
        self.fp8 = torch.float8_e4m3fnuz if "gfx94" in target.arch else torch.float8_e4m3fn
        self.launches: list[Entry] = []
        self.package = SourcePackage(
            folder,
            {"triton": triton, "tl": tl, "logger": Silent(), **self.stand_ins()},
            (lambda kernel: _RecordedKernel(kernel, self.launches)) if dry else None,
        )

    @abstractmethod
    def stand_ins(self) -> dict[str, object]:
        """Return what replaces the names that would need the rest of the server."""

    @abstractmethod
    def sort(self, operands: MoeOperands, entry: Entry) -> SortedSlots:
        """Return the slots as the server sorts them. The rows' number sets the launch's grid."""

    @abstractmethod
    def launch_gemm(self, arguments: dict[str, Any]) -> None:
        """Launch one GEMM of the experts, from arguments named as the servers name them."""

    @cached_property
    def moe(self) -> SourceModule:
        return self.package.module(self.MOE_MODULE)

    @cached_property
    def linear(self) -> SourceModule:
        return self.package.module(self.LINEAR_MODULE)

    def operands(self, layer: Layer, tokens: int, device: str) -> Operands:
        if isinstance(layer, Experts):
            return moe_operands(layer, tokens, self.fp8, device)
        return linear_operands(layer, tokens, self.fp8, device)

    def launch(self, entry: Entry, operands: Operands) -> object:
        if isinstance(operands, MoeOperands):
            return self._launch_moe(entry, operands)
        return self._launch_linear(entry, operands)

    def expected(self, operands: Operands) -> object:
        if isinstance(operands, MoeOperands):
            return operands.expected(self.UNCOMPUTED)
        return operands.expected()

    def _launch_moe(self, entry: Entry, operands: MoeOperands) -> list[Tensor]:
        """Launch both GEMMs with one config. Only the first call with each tile height sorts."""
        layer, tile_m = operands.layer, entry["BLOCK_SIZE_M"]
        if tile_m not in operands.sorted_by_tile:
            operands.sorted_by_tile[tile_m] = self.sort(operands, entry)
        order = operands.sorted_by_tile[tile_m]
        outputs = operands.new_outputs()
        gemms = zip(operands.activations, operands.weights, outputs, strict=True)
        for is_second, (activations, weights, output) in enumerate(gemms):
            a_scale, b_scale = activations.scales, weights.scales
            if layer.scaling == "tensor" and a_scale is not None and b_scale is not None:
                a_scale, b_scale = a_scale.flatten(), b_scale.flatten()
            arguments = {
                "A": activations.values, "B": weights.values, "C": output,
                "A_scale": a_scale, "B_scale": b_scale, "B_zp": None, "bias": None,
                "topk_weights": operands.routing_weights, "topk_ids": operands.chosen,
                "sorted_token_ids": order.slots, "expert_ids": order.tile_experts,
                "num_tokens_post_padded": order.padded_count,
                "mul_routed_weight": bool(is_second), "top_k": 1 if is_second else layer.top_k,
                "config": dict(entry), "compute_type": _TRITON_DTYPES[output.dtype],
                "use_fp8_w8a8": layer.dtype == "fp8", "use_int8_w8a8": False,
                "use_int8_w8a16": False, "use_int4_w4a16": False,
                "per_channel_quant": layer.scaling == "rowwise", "block_shape": layer.block_shape,
            }  # fmt: skip
            self.launch_gemm(arguments)
        return outputs

    def _launch_linear(self, entry: Entry, operands: LinearOperands) -> Tensor:
        with _reading(self.linear, _LINEAR_LOOKUP, {1: dict(entry)}):
            return self._call_linear(operands)

    def _call_linear(self, operands: LinearOperands) -> Tensor:
        layer, a, b = operands.layer, operands.activations, operands.weights
        return getattr(self.linear, self.LINEAR_FUNCTION)(
            a.values, b.values, a.scales, b.scales, [SCALE_BLOCK] * 2, TORCH_DTYPES[layer.out_dtype]
        )

    def chosen_entry(self, layer: Layer, tokens: int, table: Table | None) -> Entry:
        """Return what the server launches with `table`, or else today. It needs a dry driver."""
        if isinstance(layer, Linear):
            return self._linear_entry(layer, tokens, table)
        lookup = self.package.module(self.LOOKUP_MODULE)
        with _reading(lookup, "get_moe_configs", table):
            arguments = {
                "w1_shape": (layer.experts, 2 * layer.width, layer.hidden),
                "w2_shape": (layer.experts, layer.hidden, layer.width),
                "top_k": layer.top_k,
                "dtype": "fp8_w8a8" if layer.dtype == "fp8" else None,
                "M": tokens,
                "block_shape": layer.block_shape,
                "per_channel_quant": layer.scaling == "rowwise",
            }
            return dict(call_by_name(lookup.try_get_optimal_moe_config, arguments))

    def _linear_entry(self, layer: Linear, tokens: int, table: Table | None) -> Entry:
        # The default is written inside the launching function, so it is read from a dry launch.
        operands = linear_operands(layer, tokens, self.fp8, "meta")
        self.launches.clear()
        with _reading(self.linear, _LINEAR_LOOKUP, table):
            self._call_linear(operands)
        return {key: value for key, value in self.launches[0].items() if key in FILE_KEYS}

    def has_down_file(self, layer: Experts) -> bool:
        """Return whether a separate file gives the second GEMM's configs today."""
        block = layer.block if layer.block_shape else 0
        arguments = {
            "E": layer.experts, "N": layer.width, "block_n": block, "block_k": block,
            "dtype": "fp8_w8a8" if layer.dtype == "fp8" else None,
            "per_channel_quant": layer.scaling == "rowwise",
            "down_moe": True, "reuse_up_config": False,
        }  # fmt: skip
        lookup = self.package.module(self.LOOKUP_MODULE).get_moe_configs
        is_known = "down_moe" in inspect.signature(lookup).parameters
        return is_known and bool(call_by_name(lookup, arguments))


def _reading(
    module: SourceModule, lookup: str, table: Table | None
) -> AbstractContextManager[None]:
    """Have a module's function that reads a file return `table` instead, if one is given."""
    return module.replacing(**({} if table is None else {lookup: lambda *_, **__: table or None}))


def call_by_name(function: Callable[..., Any], arguments: Mapping[str, object]) -> Any:
    """Call a function with those arguments that it has, since they vary between releases."""
    names = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in names})
