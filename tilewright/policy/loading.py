"""The public `Policy`, and `load_policy`, which reads one from a JSON export."""

import operator
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsIndex, TypedDict, Unpack

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.files import read_document
from tilewright.core.ops import parse_op
from tilewright.core.ops.base import Shape, Variant, check_sizes
from tilewright.core.ops.gemm import parse_layout
from tilewright.policy.lookup import VariantFilter, filter_by_family, only_policy_set, only_variant
from tilewright.policy.policy_set import POLICY_SET_VERSION, PolicySet


class PolicyFilters(TypedDict, total=False):
    """The keyword arguments that choose a policy. Each is needed only where several fit."""

    op: str | None
    family: str | None
    dtype: str | None
    layout: str | None
    out_dtype: str | None
    bias: bool | None
    scaling: str | None


class Policy:
    """Picks the config to launch for any sizes, for one family and variant on one target.

    Get one from `load_policy` or `Workspace.policy`. It times nothing and is safe to share between
    threads.
    """

    def __init__(self, policy_set: PolicySet, variant: Variant) -> None:
        self._policy_set, self._policy = policy_set, policy_set.policies[variant]

    def __repr__(self) -> str:
        return f"<Policy {self.id}: {self.family} {self._policy.variant.name} on {self.target}>"

    @property
    def id(self) -> str:
        """The id that `tilewright policy list` shows."""
        return self._policy_set.id

    @property
    def target(self) -> str:
        """The device model that the policy was trained for."""
        return self._policy_set.target.name

    @property
    def op(self) -> str:
        return self._policy_set.op

    @property
    def family(self) -> str:
        return self._policy_set.family

    @property
    def tags(self) -> dict[str, Any]:
        """All that is fixed about the policy's problems, such as `dtype` and `layout`."""
        return self._policy.variant.tags

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the sizes that `select` takes. `batch` may be left out."""
        return Shape._fields

    @property
    def efficiency(self) -> float | None:
        """The family's geomean efficiency on problems never trained on; None if too few exist."""
        return self._policy_set.scores["policy"].geomean

    def select(self, /, **sizes: SupportsIndex) -> dict[str, Any]:
        """Return the config to launch, as a new dict of its axes. Every export picks the same."""
        return dict(self._policy.pick(self._shape(sizes)).axes)

    def top(self, count: int, /, **sizes: SupportsIndex) -> list[dict[str, Any]]:
        """Return up to `count` different configs, best first. The first is what `select` gives."""
        if not isinstance(count, int) or count < 1:
            raise TilewrightError(f"top needs a count of 1 or more, not {count!r}.")
        return [dict(config.axes) for config in self._policy.rank(self._shape(sizes))[:count]]

    def _shape(self, sizes: dict[str, SupportsIndex]) -> Shape:
        try:
            shape = Shape(**{name: operator.index(size) for name, size in sizes.items()})
        except TypeError:
            given = ", ".join(f"{name}={size!r}" for name, size in sizes.items())
            raise TilewrightError(
                "This policy takes the whole numbers m, n, k and, optionally, batch. "
                f"It was given {given or 'no sizes'}."
            ) from None
        check_sizes(shape)
        return shape


def load_policy(path: str | os.PathLike[str], **filters: Unpack[PolicyFilters]) -> Policy:
    """Read one policy from the file that `tilewright export json` wrote.

    This needs only the standard library. The filters are `op`, `family`, `dtype`, `layout`,
    `out_dtype`, `bias` and `scaling`, and each is needed only where several policies fit.
    """
    file = Path(path).expanduser()
    if file.is_dir() or file.suffix in (".py", ".hpp"):
        raise TilewrightError(
            f"Cannot load {path}. Give the file that `tilewright export json` wrote."
        )
    document = read_document(file, "export", POLICY_SET_VERSION)
    try:
        policy_sets = [PolicySet.from_json(entry, path) for entry in document["families"]]
        with flags_as_arguments():
            policy = Policy(*find_policy(policy_sets, filters))
        policy.select(m=1, n=1, k=1)  # a damaged table is better found now than at a launch
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise TilewrightError(f"{path} is damaged ({error!r}). Export it again.") from error
    return policy


def find_policy(
    policy_sets: Sequence[PolicySet], filters: PolicyFilters
) -> tuple[PolicySet, Variant]:
    """Return the one policy set and variant that fit. Filters are spelt as on the command line."""
    for name in filters.keys() - PolicyFilters.__optional_keys__:
        raise unknown_name_error("filter", name, PolicyFilters.__optional_keys__)
    stated: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    policy_sets = filter_by_family(policy_sets, stated.pop("family", None))
    parsers = {"op": parse_op, "dtype": parse_dtype, "out_dtype": parse_dtype}
    # The layouts of convolutions and FFTs are not a GEMM's, so a trained layout is taken as it is.
    if all(v.layout != stated.get("layout") for each in policy_sets for v in each.policies):
        parsers["layout"] = parse_layout
    for name in parsers.keys() & stated.keys():
        stated[name] = parsers[name](str(getattr(stated[name], "__name__", stated[name])))
    variant = only_variant(policy_sets, VariantFilter(**stated))
    return only_policy_set(policy_sets, variant), variant


@contextmanager
def flags_as_arguments() -> Iterator[None]:
    """Reword "Give --out-dtype" as "Give out_dtype=" in errors, for a caller in Python."""
    try:
        yield
    except TilewrightError as error:
        flag = r"(?:(?<=Give )|(?<= and ))--([a-z-]+)"
        error.args = (re.sub(flag, lambda match: f"{match[1].replace('-', '_')}=", str(error)),)
        raise
