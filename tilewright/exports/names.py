"""Turns users' text into identifiers and comments that are safe in generated code."""

import builtins
import json
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from tilewright.core.ops.base import Variant
from tilewright.policy import runtime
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


# Where a name keeps its case: the exports' own names, and the standard headers' macros, which a
# caller could not write as a field.
_RESERVED_IN_ANY_CASE = re.compile(
    r"Config|k(Kernels|Policy|Count|SizeNames|AxisNames)|Tables|defined|NULL|W?EOF|BUFSIZ|NAN"
    r"|INFINITY|EDOM|ERANGE|HUGE_VAL|M_(PI|E)|EXIT_(SUCCESS|FAILURE)|TILEWRIGHT_.*_HPP"
    r"|(U?(INT|LONG|LLONG|SHRT|CHAR)(_LEAST|_FAST|PTR|MAX)?[0-9]*|SIZE|PTRDIFF|RAND)_(MIN|MAX|WIDTH)"
)


def identifier(text: str) -> str:
    """Return `text` as a name that is legal in both C++ and Python."""
    return _unreserved(re.sub(r"[^a-z0-9]+", "_", text.lower()))


def cpp_name(text: str) -> str:
    """Return a named size or axis as a C++ name that keeps its case. Accents are dropped."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = _unreserved(re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)))
    return f"{name}_" if _RESERVED_IN_ANY_CASE.fullmatch(name) else name


def python_name(text: str) -> str:
    """Return a named size as a Python parameter, which is the size's own name if it can be."""
    name = unicodedata.normalize("NFKC", text)  # as Python reads a name
    if name.isidentifier() and not name.startswith("_"):  # the export's own names start so
        return f"{name}_" if keyword.iskeyword(name) else name
    return cpp_name(text)


def _unreserved(name: str) -> str:
    name = name.strip("_")
    if not name[:1].isalpha():
        name = f"x{name}"
    return f"{name}_" if name in _RESERVED or keyword.iskeyword(name) else name


def file_stem(policy_sets: Sequence[PolicySet]) -> str:
    """Return the name, less its suffix, of the file that holds all of a target's policies."""
    return identifier(f"tilewright_{policy_sets[0].target.name}")


def distinct_identifiers(
    texts: Iterable[str], spell: Callable[[str], str] = identifier
) -> list[str]:
    """Return an identifier for each text, with a number appended where two would be equal."""
    texts, names = list(texts), list[str]()
    # A user's name that is legal as it stands is never given to another. GEMMs keep 0.1.0's rule.
    legal = {text for text in texts if spell(text) == text and spell is not identifier}
    for text in texts:
        name = first = spell(text)
        number = 1
        while name in names or (name != text and name in legal):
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
    names = distinct_identifiers(_policy_name(each.family, p.variant) for each, p in pairs)
    return ((name, *pair) for name, pair in zip(names, pairs, strict=True))


def _policy_name(family: str, variant: Variant) -> str:
    """Return a name such as `triton_splitk_fp16_rcr`, `rmsnorm` or `attention_causal_true_fp16`."""
    if variant.has_shape:
        return f"{family}_{variant.name}"
    tags = (value if name == "dtype" else f"{name}_{value}" for name, value in variant.named_tags)
    name = identifier("_".join([*[variant.op] * (variant.op not in family), family, *tags]))
    is_taken = name in vars(runtime) or hasattr(builtins, name)  # the Python export uses those
    return f"{name}_policy" if is_taken else name


def as_comment(lines: Iterable[str], mark: str) -> str:
    """Return the lines as comments that start with `mark`.

    Control characters are escaped. Each line ends in a full stop, so no backslash can join two.
    """
    safe = (json.dumps(line)[1:-1].replace('\\"', '"') for line in lines)
    return "\n".join(f"{mark} {line}." for line in safe)


def provenance(policy_set: PolicySet, policy: VariantPolicy) -> list[str]:
    """Return sentences on a policy's training data, score, trained range and caps."""
    data, max_kernels = policy_set.data, policy_set.limits.max_configs
    ranges = zip(policy.variant.dims, policy.ranges, strict=True)
    return [
        f"{policy_set.op} {policy.variant.name}, family {policy_set.family}, "
        f"policy {policy_set.id}",
        f"The family was trained on {data.rows:,} timings of {data.problems:,} problems, "
        f"at {', '.join(data.versions)}",
        f"Its efficiency is {policy_set.score}",
        *policy_set.findings,
        "Trained range: " + ", ".join(f"{name} {low} to {high}" for name, (low, high) in ranges),
        *[f"split_k is at most {policy_set.max_split_k}"] * bool(policy_set.max_split_k),
        *[f"At most {max_kernels} kernels were allowed"] * bool(max_kernels),
    ]
