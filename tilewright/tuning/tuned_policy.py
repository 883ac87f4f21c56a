"""The policy that `tilewright.tune` returns, which takes the function's sizes by their names."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Variant, check_sizes
from tilewright.core.ops.named import NamedProblem
from tilewright.policy.loading import Policy
from tilewright.policy.policy_set import PolicySet

_MAX_FACTORS = 4


class _Product(NamedTuple):
    """One of a kernel's sizes, as a multiple of the product of some of the function's."""

    scale: Fraction
    names: tuple[str, ...]
    is_padded: bool = False  # to the next power of two, as the block that holds a whole row is

    def size(self, own: Mapping[str, int]) -> int:
        size = math.ceil(self.scale * math.prod(own[name] for name in self.names))
        return 1 << (size - 1).bit_length() if self.is_padded else size


class TunedPolicy(Policy):
    """A kernel's policy. `path` is its policy file, or None if nothing was timed.

    It takes the sizes that `inputs` takes if those give the kernel's, as `rows = batch * seq` does.
    It always takes the kernel's own.
    """

    def __init__(
        self,
        policy_set: PolicySet,
        variant: Variant,
        sizes: Mapping[NamedProblem, Mapping[str, Any]],
        path: Path | None,
    ) -> None:
        super().__init__(policy_set, variant)
        self.path = path
        pairs = [(p.dims, own) for p, own in sizes.items() if p.variant == variant]
        self._names = tuple(name for name, size in pairs[0][1].items() if type(size) is int)
        products = {dim: _find_product(dim, self._names, pairs) for dim in variant.dims}
        self._products = {dim: product for dim, product in products.items() if product}
        if len(self._products) < len(products):
            self._names = ()

    @property
    def dims(self) -> tuple[str, ...]:
        return self._names or super().dims

    def _sizes(self, given: dict[str, SupportsIndex]) -> tuple[int, ...]:
        if given.keys() != set(self._names) or not self._names:
            return super()._sizes(given)
        try:
            own = {name: operator.index(size) for name, size in given.items()}
        except TypeError:
            raise TilewrightError(f"Sizes are whole numbers, and these are {given}.") from None
        check_sizes(own)
        return super()._sizes({dim: product.size(own) for dim, product in self._products.items()})


def _find_product(
    dim: str, names: Sequence[str], pairs: Sequence[tuple[Mapping[str, int], Mapping[str, Any]]]
) -> _Product | None:
    """Return the simplest product that gives a kernel's size in every pair, if there is one."""
    subsets = (itertools.combinations(names, count) for count in range(_MAX_FACTORS + 1))
    found = []
    for factors in itertools.chain.from_iterable(subsets):
        scales = {Fraction(dims[dim], math.prod(own[n] for n in factors)) for dims, own in pairs}
        if len(scales) == 1:
            found.append(_Product(scales.pop(), factors))
    if not found:
        padded = (_Product(Fraction(1), (name,), is_padded=True) for name in names)
        found = [each for each in padded if all(each.size(own) == dims[dim] for dims, own in pairs)]
    # A size that never varied fits a constant too, so its namesake or its equal comes first.
    return min(found, key=lambda each: (each.names != (dim,), each.scale != 1), default=None)
