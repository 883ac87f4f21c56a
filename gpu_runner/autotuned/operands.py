"""Restores and copies a function's inputs, and poisons the tensors that it allocates."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright.gpu_runner.autotuned.outputs import tensors_in

_UNINITIALISED = {
    torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}  # fmt: skip


class Operands:
    """A function's inputs. `originals` holds the bytes of each storage, by its position."""

    def __init__(self, values: Sequence[Any], originals: Sequence[Any] | None = None) -> None:
        self.values, self.tensors = values, tensors_in(values)
        storages = {_address(tensor): tensor for tensor in self.tensors}
        self._positions = {address: position for position, address in enumerate(storages)}
        self._bytes = [_bytes_of(tensor) for tensor in storages.values()]
        self._originals = originals or [data.clone() for data in self._bytes]
        self._leaves = [t for t in self.tensors if t.requires_grad and t.is_leaf]

    @property
    def size(self) -> int:
        return sum(map(len, self._bytes))

    def position_of(self, storage: Any) -> int | None:
        return self._positions.get(storage.data_ptr())

    def changed(self, max_bytes: float = math.inf) -> list[int]:
        """Return the positions of the storages, up to that size, that differ from the originals."""
        pairs = enumerate(zip(self._bytes, self._originals, strict=True))
        return [i for i, (now, old) in pairs if len(now) <= max_bytes and not _are_equal(now, old)]

    def tensors_at(self, positions: Container[int]) -> list[Any]:
        return [t for t in self.tensors if self._positions[_address(t)] in positions]

    def restore(self, positions: Iterable[int] | None = None) -> None:
        """Queue the undoing of changes to these storages, or to all, and drop any gradients."""
        for position in range(len(self._bytes)) if positions is None else positions:
            self._bytes[position].copy_(self._originals[position])
        for tensor in self._leaves:
            tensor.grad = None

    def copy(self) -> "Operands":
        """Return the original inputs in new memory, with the same strides and overlaps."""
        storages = [data.clone().untyped_storage() for data in self._originals]

        def move(tensor: Any) -> Any:
            storage = storages[self._positions[_address(tensor)]]
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            moved = tensor.detach().new_empty(0).set_(storage, *layout)
            return moved.requires_grad_(tensor.requires_grad)

        return Operands(_map_tensors(move, self.values), self._originals)


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _bytes_of(tensor: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _are_equal(first: Any, second: Any) -> bool:
    words = torch.uint8 if len(first) % 8 or not len(first) else torch.int64  # fewer to compare
    return bool(torch.equal(first.view(words), second.view(words)))


def _map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {name: _map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_map_tensors(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)  # a named tuple has `_make`
    return value


class PoisonedAllocations(TorchFunctionMode):  # type: ignore[misc]
    """Fills what `torch.empty` and its like return: floats with NaN, and integers with zeros.

    Otherwise the allocator would hand a config the block that holds the last config's right answer.
    """

    def __init__(self, floats: bool = True) -> None:
        super().__init__()
        self._floats = floats

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _UNINITIALISED and not result.is_meta:
            is_float = result.is_floating_point() or result.is_complex()
            if self._floats or not is_float:
                _bytes_of(result).fill_(0xFF if is_float else 0)
        return result
