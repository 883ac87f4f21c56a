"""Copies a call's arguments, so that trials never touch the user's tensors."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

_SAME_WIDTH_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class ScratchArguments:
    """The arguments of one call, with each tensor replaced by a copy.

    Whole storages are copied. So strides, alignment and the overlap of two arguments are as in the
    real call, and a kernel may reach beyond the view that it was given.

    A small view of a huge buffer may leave no room for that. With `in_place`, the trials use the
    user's own memory, as Triton's do, and only the views are saved, for `reset` to put back.
    """

    def __init__(
        self, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any], in_place: bool
    ) -> None:
        self.in_place = in_place
        self._storages: dict[tuple[int, int], Any] = {}
        self.tensors: dict[str, Any] = {}  # the copies, by argument name
        self.initial: dict[str, Any] = {}  # what each copy holds before a launch; never written
        labels = [*names, *map(str, range(len(names), len(args)))]
        self.args = [self._copy(name, value) for name, value in zip(labels, args, strict=False)]
        self.kwargs = {name: self._copy(name, value) for name, value in kwargs.items()}
        self.by_name = {**dict(zip(names, self.args, strict=False)), **self.kwargs}

    def reset(self, names: Iterable[str]) -> None:
        for name in names:
            bits(self.tensors[name]).copy_(bits(self.initial[name]))

    def has_changed(self, name: str) -> bool:
        return not torch.equal(bits(self.tensors[name]), bits(self.initial[name]))

    def _copy(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(name, value)
        if isinstance(value, tuple):
            items = [self._copy(f"{name}[{index}]", item) for index, item in enumerate(value)]
            if all(item is old for item, old in zip(items, value, strict=True)):
                return value
            return getattr(type(value), "_make", tuple)(items)
        if isinstance(getattr(value, "base", None), torch.Tensor):  # a descriptor or reinterpret
            wrapper = copy.copy(value)
            wrapper.base = self._copy_tensor(name, value.base)
            return wrapper
        return value

    def _copy_tensor(self, name: str, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        if (key := (storage.data_ptr(), storage.nbytes())) not in self._storages:
            is_pinned = tensor.device.type == "cpu" and tensor.is_pinned()
            own = storage if self.in_place else storage.clone()
            self._storages[key] = own.pin_memory() if is_pinned and not self.in_place else own
        if tensor.numel():
            # An expanded dimension is cut to one element, since torch refuses to write to it.
            dims = zip(tensor.shape, tensor.stride(), strict=True)
            shape = [size if stride else 1 for size, stride in dims]
            self.tensors[name] = _real(_view(self._storages[key], tensor, shape))
            initial = _real(_view(storage, tensor, shape))
            self.initial[name] = initial.clone() if self.in_place else initial
        return _view(self._storages[key], tensor, tensor.shape)


def bits(tensor: Any) -> Any:
    """View a tensor as integers, which every type can be copied as, and in which NaN equals NaN."""
    return tensor.view(_SAME_WIDTH_INTEGERS[tensor.element_size()])


def _view(storage: Any, like: Any, shape: Sequence[int]) -> Any:
    empty = torch.empty(0, dtype=like.dtype, device=like.device)
    return empty.set_(storage, like.storage_offset(), shape, like.stride())


def _real(tensor: Any) -> Any:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
