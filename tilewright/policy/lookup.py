"""Finds the one policy that fits what a user states: a family, an op, a dtype or another tag."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS, op_name
from tilewright.core.ops.base import BUILT_IN_TAGS, Variant
from tilewright.core.ops.gemm import parse_layout
from tilewright.core.ops.named import tag_text
from tilewright.policy.policy_set import PolicySet

Filters = Mapping[str, object]  # `op` and tags, each with the value that the user stated

_PARSERS: dict[str, Callable[[str], str]] = {
    "dtype": parse_dtype,
    "out_dtype": parse_dtype,
    "layout": parse_layout,
}


def filter_by_family(policy_sets: Sequence[PolicySet], family: object) -> list[PolicySet]:
    """Return the policy sets of `family`, or all of them if it is None."""
    matches = [each for each in policy_sets if family in (None, each.family)]
    if not matches:
        families = {each.family for each in policy_sets}
        raise unknown_name_error("trained family", str(family), families)
    return matches


def filter_by_target(policy_sets: Sequence[PolicySet], target: object) -> list[PolicySet]:
    """Return the policy sets of `target`, or all of them if it is None."""
    matches = [s for s in policy_sets if target is None or str(target).lower() == s.target.name]
    if not matches:
        raise unknown_name_error("target", str(target), {s.target.name for s in policy_sets})
    return matches


def trained_variants(policy_sets: Sequence[PolicySet]) -> list[Variant]:
    return sorted({variant for each in policy_sets for variant in each.policies})


def check_spelling(variants: Sequence[Variant], filters: Filters) -> None:
    """Refuse a filter that no variant has, and an op, dtype or layout that does not exist."""
    known = {"op", *BUILT_IN_TAGS, *(name for variant in variants for name in variant.tags)}
    for name, value in filters.items():
        if name not in known:
            raise unknown_name_error("filter", name, {*known, "family"})
        if not any(fits(variant, {name: value}) for variant in variants):
            if name == "op" and op_name(str(value)) not in OPS:
                raise unknown_name_error("op", str(value), {variant.op for variant in variants})
            if name in _PARSERS and all(variant.has_shape for variant in variants):
                _PARSERS[name](_text(name, value))


def fits(variant: Variant, filters: Filters, exactly: bool = False) -> bool:
    """Return whether a variant has the stated values. Unless `exactly`, 1 and true are the same."""
    fields = {**variant.tags, "op": variant.op}
    for name, value in filters.items():
        wanted, found = _text(name, value), _text(name, fields.get(name))
        if name == "layout" and variant.has_shape:
            with suppress(TilewrightError):  # a convolution's or an FFT's layout is not a GEMM's
                wanted = parse_layout(wanted)
        if name not in fields or not (wanted == found or (not exactly and _equal(wanted, found))):
            return False
    return True


def _text(name: str, value: object) -> str:
    value = getattr(value, "__name__", value)  # such as numpy.float16
    return op_name(str(value)) if name == "op" else tag_text(name, value)


def _equal(*texts: str) -> bool:
    try:
        first, second = (float({"true": "1", "false": "0"}.get(text, text)) for text in texts)
    except ValueError:
        return False
    return first == second


def matching_variants(
    policy_sets: Sequence[PolicySet], filters: Filters, among: Sequence[Variant] = ()
) -> list[Variant]:
    """Return the trained variants that match, of those in `among` if it has any.

    Where the filters leave a choice, plain GEMM is preferred to the other built-in ops, and a
    variant is preferred to one that only adds to it: a bias, scaling, output dtype or other tag.
    """
    trained = trained_variants(policy_sets)
    check_spelling(trained, filters)
    matches = [variant for variant in among or trained if fits(variant, filters)]
    if not matches:
        stated = (
            _text(name, value) if name in ("op", *_PARSERS) else f"{name}={_text(name, value)}"
            for name, value in filters.items()
        )
        raise _untrained_error(policy_sets, " ".join(stated))
    matches = [variant for variant in matches if fits(variant, filters, exactly=True)] or matches
    built_in, named = ([v for v in matches if v.has_shape is kind] for kind in (True, False))
    built_in = [variant for variant in built_in if variant.op == "gemm"] or built_in
    built_in = [v for v in built_in if v.name == f"{v.dtype}_{v.layout}"] or built_in
    return built_in + [
        variant
        for variant in named
        if not any(v.op == variant.op and v.tags.items() < variant.tags.items() for v in named)
    ]


def only_variant(
    policy_sets: Sequence[PolicySet], filters: Filters, among: Sequence[Variant] = ()
) -> Variant:
    """Return the one trained variant that matches, or say which flags would settle the choice."""
    matches = matching_variants(policy_sets, filters, among)
    if len(matches) == 1:
        return matches[0]
    names = dict.fromkeys(name for variant in matches for name in variant.tags)
    differing = [name for name in names if len({v.tags.get(name) for v in matches}) > 1]
    if "dtype" in differing and "out_dtype" in differing and matches[0].has_shape:
        differing.remove("out_dtype")  # it usually follows from the dtype
    if len({variant.op for variant in matches}) > 1:
        differing = ["op"]
    flags = " and ".join(map(flag_of, differing or ["family"]))
    raise TilewrightError(f"Give {flags}. Several fit: {_list_variants(matches)}.")


def only_policy_set(policy_sets: Sequence[PolicySet], variant: Variant) -> PolicySet:
    """Return the one policy set that has a policy for `variant`."""
    matches = [each for each in policy_sets if variant in each.policies]
    if not matches:
        raise _untrained_error(policy_sets, f"{variant.op} {variant.name}")
    if len(matches) > 1:
        targets = dict.fromkeys(each.target.name for each in matches)
        flag = "--target" if len(targets) > 1 else "--family"
        names = ", ".join(targets if len(targets) > 1 else (each.family for each in matches))
        raise TilewrightError(f"Give {flag}. Several have {variant.op} {variant.name}: {names}.")
    return matches[0]


def flag_of(name: str) -> str:
    """Return how the command line states a filter."""
    is_flag = name in ("op", "family", *BUILT_IN_TAGS)
    return f"--{name.replace('_', '-')}" if is_flag else f"--tag {name}=VALUE"


def _untrained_error(policy_sets: Sequence[PolicySet], stated: str) -> TilewrightError:
    return TilewrightError(
        f"{policy_sets[0].target.name} has no policy for {stated}. "
        f"It has: {_list_variants(trained_variants(policy_sets))}."
    )


def _list_variants(variants: Sequence[Variant]) -> str:
    by_op = defaultdict(list)
    for variant in variants:
        by_op[variant.op].append(f"({variant.name})" if "," in variant.name else variant.name)
    return "; ".join(f"{op} {', '.join(names)}" for op, names in by_op.items())
