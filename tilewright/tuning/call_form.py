"""Describes a call by position, once another call of the same form has been described in full.

A launch at a new size waits for this, and it takes half as long as reading arguments by name.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self

from tilewright.core.ops.base import MAX_SIZE
from tilewright.gpu_runner.autotuned.calls import (
    OTHER_DIMS,
    KernelCall,
    may_be_dimension,
    other_dims,
)

Getter = Callable[[tuple[Any, ...]], tuple[Any, ...]]


def getter(positions: Sequence[int]) -> Getter:
    """Return a function that takes these items of a tuple, as a tuple even if they are few."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def form_of(values: tuple[Any, ...], keyed: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return all that decides a call's tags and the names of its sizes."""
    dtypes = [getattr(value, "dtype", None) for value in values]
    return (*map(type, values), *dtypes, *[value for value in keyed if type(value) is not int])


class CallForm(NamedTuple):
    """Says where the sizes and Triton's key are among the arguments of calls of one form."""

    size_names: Sequence[str]
    sizes: Getter
    dimensions: Getter
    first_tensor: int
    tags: dict[str, str]
    keyed: Getter
    dtypes: tuple[str, ...]  # as Triton's key has them

    @classmethod
    def of(
        cls,
        tuner: Any,
        names: Sequence[str],
        values: tuple[Any, ...],
        call: KernelCall,
        key: tuple[Any, ...],
    ) -> Self | None:
        """Return the form of a call, or None if `form_of` does not tell it from every other."""
        if len(names) != len(values) or OTHER_DIMS in names:
            return None
        at = {name: names.index(name) for name in tuner.arg_names if name in names}
        tensors = [position for position in at.values() if hasattr(values[position], "shape")]
        is_tag = (type(values[at[name]]) is int for name in call.tags if name in at)
        if not tensors or any(is_tag) or not all(hasattr(values[i], "data_ptr") for i in tensors):
            return None  # an integer of 0 in the key is a tag, and a descriptor hides its dtype
        sized = [name for name in call.sizes if name != OTHER_DIMS]
        keyed = [at[name] for name in tuner.keys if name in at]
        return cls(
            sized,
            getter([at[name] for name in sized]),
            getter([at[name] for name in sized if may_be_dimension(name)]),
            tensors[0],
            call.tags,
            getter(keyed),
            key[len(keyed) :],
        )

    def describe(self, values: tuple[Any, ...]) -> tuple[KernelCall, tuple[Any, ...]] | None:
        """Return the call and its key, or None if an integer is not a possible size."""
        found = self.sizes(values)
        if found and not 1 <= min(found) <= max(found) <= MAX_SIZE:
            return None
        sizes = dict(zip(self.size_names, found, strict=True))
        shape = values[self.first_tensor].shape
        sizes[OTHER_DIMS] = other_dims(shape, [*self.dimensions(values)])
        return KernelCall(sizes, self.tags), self.keyed(values) + self.dtypes
