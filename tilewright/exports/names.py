"""Users' text in generated code: as safe identifiers, and as comments that stay comments."""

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
    """A name that is legal in both C++ and Python."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    if not name[:1].isalpha():
        name = f"x{name}"
    return f"{name}_" if name in _RESERVED or keyword.iskeyword(name) else name


def distinct_identifiers(texts: Iterable[str]) -> list[str]:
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
    heuristics: Sequence[PolicySet],
) -> Iterator[tuple[str, PolicySet, VariantPolicy]]:
    pairs = [(one, policy) for one in heuristics for policy in one.policies.values()]
    names = distinct_identifiers(f"{one.family}_{policy.variant.name}" for one, policy in pairs)
    return ((name, *pair) for name, pair in zip(names, pairs, strict=True))


def as_comment(lines: Iterable[str], mark: str) -> str:
    """Control characters are escaped. A line ends in a full stop, so no backslash can join two."""
    safe = (json.dumps(line)[1:-1].replace('\\"', '"') for line in lines)
    return "\n".join(f"{mark} {line}." for line in safe)


def provenance(heuristic: PolicySet, policy: VariantPolicy) -> list[str]:
    """What a reader needs in order to trust a policy, as sentences."""
    data, most_kernels = heuristic.data, heuristic.limits.max_configs
    ranges = zip(("m", "n", "k", "batch"), policy.tables["ranges"], strict=True)
    return [
        f"{heuristic.op} {policy.variant.name}, family {heuristic.family}, policy {heuristic.id}",
        f"The family was trained on {data.rows:,} timings of {data.problems:,} problems, "
        f"at {', '.join(data.versions)}",
        f"Its efficiency is {heuristic.scores['policy']}",
        *heuristic.findings,
        "Trained range: " + ", ".join(f"{name} {low} to {high}" for name, (low, high) in ranges),
        *[f"split_k is at most {heuristic.max_split_k}"] * bool(heuristic.max_split_k),
        *[f"At most {most_kernels} kernels were allowed"] * bool(most_kernels),
    ]
