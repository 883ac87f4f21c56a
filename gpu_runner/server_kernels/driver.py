"""Calls a server's own functions to launch its kernels, and to ask which configs it would use."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
import triton
import triton.language as tl

from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.servers import FILE_KEYS, split_entry
from tilewright.core.serving_layers import Experts, Layer, Linear
from tilewright.core.targets import Target
from tilewright.gpu_runner.server_kernels.operands import (
    TORCH_DTYPES,
    LinearOperands,
    MoeOperands,
    SortedOutputs,
    SortedSlots,
    Tensor,
    linear_operands,
    moe_operands,
)
from tilewright.gpu_runner.server_kernels.source import SourceModule, SourcePackage

Entry = Mapping[str, Any]  # a config, under the keys of the server's files
# The entries of a layer's files by token count: of none, of one, or of that and its `_down` file.
Tables = Sequence[Mapping[int, Entry]]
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

    def keeps_sorted(self, second: Entry) -> bool:
        """Return whether, with this entry for the second GEMM, its input stays in sorted order."""
        return False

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

    def _launch_moe(self, entry: Entry, operands: MoeOperands) -> Iterable[Tensor]:
        """Launch both GEMMs. Only the first call with each tile height sorts."""
        layer, tile_m = operands.layer, entry["BLOCK_SIZE_M"]
        if tile_m not in operands.sorted_by_tile:
            operands.sorted_by_tile[tile_m] = self.sort(operands, entry)
        order, entries = operands.sorted_by_tile[tile_m], split_entry(entry)
        inputs, outputs = list(operands.activations), operands.new_outputs()
        if keeps_sorted := self.keeps_sorted(entries[1]):
            inputs[1] = operands.sorted_activations(tile_m)
            outputs[0] = outputs[0].new_empty(len(inputs[1].values), 2 * layer.width)
        gemms = zip(inputs, operands.weights, outputs, entries, strict=True)
        for is_second, (activations, weights, output, config) in enumerate(gemms):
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
                "config": config, "compute_type": _TRITON_DTYPES[output.dtype],
                "use_fp8_w8a8": layer.dtype == "fp8", "use_int8_w8a8": False,
                "use_int8_w8a16": False, "use_int4_w4a16": False,
                "per_channel_quant": layer.scaling == "rowwise", "block_shape": layer.block_shape,
                "a_use_tma" if is_second else "c_sorted": keeps_sorted,
            }  # fmt: skip
            self.launch_gemm(arguments)
        return SortedOutputs(outputs, operands, order) if keeps_sorted else outputs

    def _launch_linear(self, entry: Entry, operands: LinearOperands) -> Tensor:
        with _reading(self.linear, _LINEAR_LOOKUP, [{1: dict(entry)}]):
            return self._call_linear(operands)

    def _call_linear(self, operands: LinearOperands) -> Tensor:
        layer, a, b = operands.layer, operands.activations, operands.weights
        return getattr(self.linear, self.LINEAR_FUNCTION)(
            a.values, b.values, a.scales, b.scales, [SCALE_BLOCK] * 2, TORCH_DTYPES[layer.out_dtype]
        )

    def chosen_entry(self, layer: Layer, tokens: int, tables: Tables | None) -> Entry:
        """Return what the server launches with `tables`, or else today. It needs a dry driver."""
        if isinstance(layer, Linear):
            return self._linear_entry(layer, tokens, tables)
        lookup = self.package.module(self.LOOKUP_MODULE)
        with _reading(lookup, "get_moe_configs", tables):
            arguments = {
                "w1_shape": (layer.experts, 2 * layer.width, layer.hidden),
                "w2_shape": (layer.experts, layer.hidden, layer.width),
                "top_k": layer.top_k,
                "dtype": "fp8_w8a8" if layer.dtype == "fp8" else None,
                "M": tokens,
                "block_shape": layer.block_shape,
                "per_channel_quant": layer.scaling == "rowwise",
            }
            return self.moe_entry(lookup, arguments)

    def _linear_entry(self, layer: Linear, tokens: int, tables: Tables | None) -> Entry:
        # The default is written inside the launching function, so it is read from a dry launch.
        operands = linear_operands(layer, tokens, self.fp8, "meta")
        self.launches.clear()
        with _reading(self.linear, _LINEAR_LOOKUP, tables):
            self._call_linear(operands)
        return {key: value for key, value in self.launches[0].items() if key in FILE_KEYS}

    def untimed_files(self, layer: Layer) -> list[str]:
        """Return a sentence on each file that the server may read, and these launches leave out."""
        return []

    def moe_entry(self, lookup: SourceModule, arguments: dict[str, Any]) -> Entry:
        return dict(call_by_name(lookup.try_get_optimal_moe_config, arguments))


def _reading(
    module: SourceModule, lookup: str, tables: Tables | None
) -> AbstractContextManager[None]:
    """Have a module's function that reads a file return `tables` instead, if one is given."""

    def read(*_: object, down_moe: bool = False, **__: object) -> object:
        return tables[-1 if down_moe else 0] if tables else None

    return module.replacing(**({} if tables is None else {lookup: read}))


def call_by_name(function: Callable[..., Any], arguments: Mapping[str, object]) -> Any:
    """Call a function with those arguments that it has, since they vary between releases."""
    names = _parameters(function)
    return function(**{name: value for name, value in arguments.items() if name in names})


@cache  # reading a signature takes nearly as long as a launch
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)
