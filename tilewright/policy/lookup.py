"""Finds the one policy that fits what a user states: a family, an op, a dtype, and so on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops.base import Variant
from tilewright.policy.policy_set import PolicySet


@dataclass(frozen=True)
class VariantFilter:
    """The fields of a variant that the user stated. None matches any value."""

    op: str | None = None
    dtype: str | None = None
    layout: str | None = None
    out_dtype: str | None = None
    bias: bool | None = None
    scaling: str | None = None

    def matches(self, variant: Variant) -> bool:
        return all(value in (None, getattr(variant, name)) for name, value in vars(self).items())


def filter_by_family(policy_sets: Sequence[PolicySet], family: str | None) -> list[PolicySet]:
    """Return the policy sets of `family`, or all of them if it is None."""
    matches = [each for each in policy_sets if family in (None, each.family)]
    if family and not matches:
        raise unknown_name_error("trained family", family, (each.family for each in policy_sets))
    return matches


def matching_variants(policy_sets: Sequence[PolicySet], wanted: VariantFilter) -> list[Variant]:
    """Return the trained variants that match.

    Where the filter leaves a choice, plain GEMM is preferred to other ops, and a variant with no
    bias, scaling or other output dtype is preferred to one that has them.
    """
    trained = sorted({variant for each in policy_sets for variant in each.policies})
    matches = [variant for variant in trained if wanted.matches(variant)]
    if not matches:
        stated = " ".join(filter(None, (wanted.op, wanted.dtype, wanted.layout)))
        raise TilewrightError(
            f"{policy_sets[0].target.name} has no policy for {stated or 'that variant'}. "
            f"It has: {_list_variants(trained)}."
        )
    matches = [variant for variant in matches if variant.op == "gemm"] or matches
    return [v for v in matches if v.name == f"{v.dtype}_{v.layout}"] or matches


def only_variant(policy_sets: Sequence[PolicySet], wanted: VariantFilter) -> Variant:
    """Return the one trained variant that matches, or say which flags would settle the choice."""
    matches = matching_variants(policy_sets, wanted)
    if len(matches) > 1:
        differing = [name for name in vars(wanted) if len({getattr(v, name) for v in matches}) > 1]
        if "dtype" in differing and "out_dtype" in differing:
            differing.remove("out_dtype")  # it usually follows from the dtype
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in differing)
        raise TilewrightError(f"Give {flags}. Several fit: {_list_variants(matches)}.")
    return matches[0]


def only_policy_set(policy_sets: Sequence[PolicySet], variant: Variant) -> PolicySet:
    """Return the one family's policy set that has a policy for `variant`."""
    matching_variants(policy_sets, VariantFilter(**variant.to_json()))  # raises if there is none
    matches = [each for each in policy_sets if variant in each.policies]
    if len(matches) > 1:
        names = ", ".join(each.family for each in matches)
        raise TilewrightError(f"Give --family. Several have {variant.op} {variant.name}: {names}.")
    return matches[0]


def _list_variants(variants: Sequence[Variant]) -> str:
    by_op = defaultdict(list)
    for variant in variants:
        by_op[variant.op].append(variant.name)
    return "; ".join(f"{op} {', '.join(names)}" for op, names in by_op.items())
