"""The public `Policy`, and `load_policy`, which reads one from a JSON export."""

import operator
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsIndex

from tilewright.core.errors import TilewrightError
from tilewright.core.files import read_document
from tilewright.core.ops.base import MAX_SIZE, Variant, check_sizes
from tilewright.policy.lookup import (
    filter_by_family,
    filter_by_target,
    only_policy_set,
    only_variant,
)
from tilewright.policy.policy_set import POLICY_SET_VERSION, PolicySet


class Policy:
    """Picks the config to launch for any sizes, for one family and variant on one target.

    Get one from `load_policy` or `Workspace.policy`. It times nothing and is safe to share between
    threads.
    """

    def __init__(self, policy_set: PolicySet, variant: Variant) -> None:
        self._policy_set, self._policy = policy_set, policy_set.policies[variant]
        # A plain GEMM has no batch, and a named size may have had one value in all of training.
        ranges = zip(variant.dims, self._policy.ranges, strict=True)
        self._defaults: dict[str, Any] = {
            n: low if low == high else None for n, (low, high) in ranges
        }
        if variant.has_shape:
            self._defaults = {**dict.fromkeys(variant.dims), "batch": 1}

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
        """The names of the sizes that `select` takes. A GEMM's `batch` may be left out."""
        return self._policy.variant.dims

    @property
    def efficiency(self) -> float | None:
        """The family's geomean efficiency on problems never trained on; None if too few exist."""
        return self._policy_set.score.geomean

    def select(self, /, **sizes: SupportsIndex) -> dict[str, Any]:
        """Return the config to launch, as a new dict of its axes. Every export picks the same."""
        return dict(self._policy.pick(self._sizes(sizes)).axes)

    def top(self, count: int, /, **sizes: SupportsIndex) -> list[dict[str, Any]]:
        """Return up to `count` different configs, of which the first is what `select` gives.

        The others are those most worth timing beside it, in that order.
        """
        if not isinstance(count, int) or count < 1:
            raise TilewrightError(f"top needs a count of 1 or more, not {count!r}.")
        return [dict(config.axes) for config in self._policy.rank(self._sizes(sizes), count)]

    def _sizes(self, given: dict[str, SupportsIndex]) -> tuple[int, ...]:
        try:
            sizes = tuple(map(operator.index, (self._defaults | given).values()))
        except TypeError:
            sizes = None
        if sizes is None or len(sizes) != len(self._defaults):
            names = (f"optionally {n}" if size else n for n, size in self._defaults.items())
            stated = ", ".join(f"{name}={size!r}" for name, size in given.items())
            raise TilewrightError(
                f"This policy takes the whole numbers {', '.join(names)}. "
                f"It was given {stated or 'no sizes'}."
            )
        if sizes and not 0 < min(sizes) <= max(sizes) <= MAX_SIZE:
            check_sizes(dict(zip(self._defaults, sizes, strict=True)))
        return sizes


def load_policy(path: str | os.PathLike[str], **filters: object) -> Policy:
    """Read one policy from the file that `tilewright export json` wrote, or from a policy file.

    This needs only the standard library. The filters are `target`, `op`, `family` and any tag, such
    as `dtype`, `layout` or `causal`. Each is needed only where several policies fit.
    """
    with flags_as_arguments():
        return Policy(*find_policy(read_policy_sets(path), filters))


def read_policy_sets(path: str | os.PathLike[str]) -> list[PolicySet]:
    """Return all that a JSON export holds. A damaged table is refused now, and not at a launch."""
    file = Path(path).expanduser()
    if file.is_dir() or file.suffix in (".py", ".hpp"):
        raise TilewrightError(
            f"Cannot load {path}. Give the file that `tilewright export json` wrote."
        )
    document = read_document(file, "export", POLICY_SET_VERSION)
    try:
        policy_sets = [PolicySet.from_json(entry, path) for entry in document["families"]]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = error.__cause__ or error
        raise TilewrightError(f"{path} is damaged ({cause!r}). Export it again.") from error
    if not any(policy_set.policies for policy_set in policy_sets):
        raise TilewrightError(f"{path} holds no policy.")
    return policy_sets


def find_policy(
    policy_sets: Sequence[PolicySet], filters: Mapping[str, object]
) -> tuple[PolicySet, Variant]:
    """Return the one policy set and variant that fit. Filters are spelt as on the command line."""
    stated = {name: value for name, value in filters.items() if value is not None}
    policy_sets = filter_by_target(policy_sets, stated.pop("target", None))
    policy_sets = filter_by_family(policy_sets, stated.pop("family", None))
    variant = only_variant(policy_sets, stated)
    return only_policy_set(policy_sets, variant), variant


@contextmanager
def flags_as_arguments() -> Iterator[None]:
    """Reword "Give --out-dtype" as "Give out_dtype=" in errors, for a caller in Python."""
    try:
        yield
    except TilewrightError as error:
        text = re.sub(r"--tag (.+?)=VALUE", r"\1=", str(error))
        flag = r"(?:(?<=Give )|(?<= and ))--([a-z-]+)"
        error.args = (re.sub(flag, lambda match: f"{match[1].replace('-', '_')}=", text),)
        raise
