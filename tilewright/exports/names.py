"""Turns users' text into identifiers and comments that are safe in generated code."""

import json
import keyword
import re
from collections.abc import Iterable, Iterator, Sequence

from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

# C++'s keywords, macros that compilers predefine, and names that the exports use themselves.
_RESERVED = frozenset(
    """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t
    compl concept const consteval constexpr constinit const_cast co_await co_return co_yield
    decltype default delete do double dynamic_cast enum explicit export extern false float friend
    goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
    protected public register reinterpret_cast requires short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true typedef typeid typename typeof
    union unsigned using virtual void volatile wchar_t xor xor_eq errno linux unix std detail
    i386 stdin stdout stderr
    """.split()  # noqa: SIM905
)


def identifier(text: str) -> str:
    """Return `text` as a name that is legal in both C++ and Python."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    if not name[:1].isalpha():
        name = f"x{name}"
    return f"{name}_" if name in _RESERVED or keyword.iskeyword(name) else name


def file_stem(policy_sets: Sequence[PolicySet]) -> str:
    """Return the name, less its suffix, of the file that holds all of a target's policies."""
    return identifier(f"tilewright_{policy_sets[0].target.name}")


def distinct_identifiers(texts: Iterable[str]) -> list[str]:
    """Return an identifier for each text, with a number appended where two would be equal."""
    names: list[str] = []
    for text in texts:
        name = first = identifier(text)
        number = 1
        while name in names:
            number += 1
            name = f"{first.rstrip('_')}_{number}"
        names.append(name)
    return names


def named_policies(
    policy_sets: Sequence[PolicySet],
) -> Iterator[tuple[str, PolicySet, VariantPolicy]]:
    """Yield each policy with its name in the exports and its policy set."""
    pairs = [
        (policy_set, policy)
        for policy_set in policy_sets
        for policy in policy_set.policies.values()
    ]
    names = distinct_identifiers(
        f"{policy_set.family}_{policy.variant.name}" for policy_set, policy in pairs
    )
    return ((name, *pair) for name, pair in zip(names, pairs, strict=True))


def as_comment(lines: Iterable[str], mark: str) -> str:
    """Return the lines as comments that start with `mark`.

    Control characters are escaped. Each line ends in a full stop, so no backslash can join two.
    """
    safe = (json.dumps(line)[1:-1].replace('\\"', '"') for line in lines)
    return "\n".join(f"{mark} {line}." for line in safe)


def provenance(policy_set: PolicySet, policy: VariantPolicy) -> list[str]:
    """Return sentences on a policy's training data, score, trained range and caps."""
    data, max_kernels = policy_set.data, policy_set.limits.max_configs
    ranges = zip(("m", "n", "k", "batch"), policy.tables["ranges"], strict=True)
    return [
        f"{policy_set.op} {policy.variant.name}, family {policy_set.family}, "
        f"policy {policy_set.id}",
        f"The family was trained on {data.rows:,} timings of {data.problems:,} problems, "
        f"at {', '.join(data.versions)}",
        f"Its efficiency is {policy_set.scores['policy']}",
        *policy_set.findings,
        "Trained range: " + ", ".join(f"{name} {low} to {high}" for name, (low, high) in ranges),
        *[f"split_k is at most {policy_set.max_split_k}"] * bool(policy_set.max_split_k),
        *[f"At most {max_kernels} kernels were allowed"] * bool(max_kernels),
    ]
