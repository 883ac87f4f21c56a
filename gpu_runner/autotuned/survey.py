"""Finds out which autotuned kernels a user's function launches at each of its sizes."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.gpu_runner.autotuned.calls import KernelCall
from tilewright.gpu_runner.autotuned.function import describe_error
from tilewright.gpu_runner.autotuned.inspector import Inspector
from tilewright.gpu_runner.processes.child import ChildDied
from tilewright.policy.policy_file import KernelIdentity
from tilewright.suites.ranges import draw_problems

_MAX_CRASHES = 3  # before any size has worked
_DRAWS_PER_SIZE = 20  # when a rule leaves some out

SizeSet = Mapping[str, Any]  # the keywords of one call of `inputs`


class UserFunctions(NamedTuple):
    run: Callable[..., object]
    inputs: Callable[..., Any]
    reference: Callable[..., object] | None = None
    tolerance: float | None = None


UserLoader = Callable[[], UserFunctions]  # called in a child, and small when pickled


class Launch(NamedTuple):
    """One launch of a kernel that has several configs."""

    kernel: KernelIdentity
    call: KernelCall
    allowed: tuple[Config, ...] | None  # what the kernel's pruning leaves, if it has any


class Trace(NamedTuple):
    """The launches of one call of `run`, in order."""

    sizes: SizeSet
    launches: tuple[Launch, ...]
    # The builds of its first configs, if equal ones imply equal builds of every other config.
    builds: tuple[str, ...] | None


def draw_sizes(
    sizes: object, count: int, seed: int = 0, where: Callable[..., object] | None = None
) -> list[SizeSet]:
    """Draw up to `count` sets of sizes as `draw_problems` does, or return all that are listed.

    A value or a list of choices that holds no whole number, such as dtypes, is passed on as it is.
    """
    if isinstance(sizes, Mapping):
        choices = {name: _as_list(spec) for name, spec in sizes.items() if not _is_size(spec)}
        numbers = {name: spec for name, spec in sizes.items() if name not in choices}
        if choices and not numbers:
            raise TilewrightError(f"sizes has no whole numbers or ranges, only {dict(sizes)}.")
        tags = {name: [f"#{i}" for i in range(len(values))] for name, values in choices.items()}
        drawn = [
            problem.dims | {n: choices[n][int(t[1:])] for n, t in problem.variant.tags.items()}
            for problem in draw_problems(
                "sizes", numbers, tags, count * (_DRAWS_PER_SIZE if where else 1), seed
            )
        ]
    else:
        drawn = _listed_sizes(sizes)
        count = len(drawn)
    return _kept_by(where, drawn)[:count] if where else list(drawn)


def _kept_by(where: Callable[..., object], drawn: Sequence[SizeSet]) -> list[SizeSet]:
    check_signature("where", where, drawn[0])
    try:
        kept = [sizes for sizes in drawn if where(**sizes)]
    except Exception as error:
        raise TilewrightError(f"where raised {describe_error(error)}.") from error
    if not kept:
        raise TilewrightError(f"where keeps none of the {len(drawn):,} sizes that were drawn.")
    return kept


def check_signature(name: str, function: Callable[..., object], sizes: SizeSet) -> None:
    """Raise unless `function` takes the sizes by name. It may also take a `device`."""
    signature = inspect.signature(function)
    try:
        signature.bind(**({"device": None} if "device" in signature.parameters else {}) | {**sizes})
    except TypeError as error:
        raise TilewrightError(
            f"{name}{signature} cannot take the sizes {', '.join(sizes)}: {error}."
        ) from None


def _as_list(spec: object) -> list[Any]:
    return list(spec) if isinstance(spec, list | tuple) else [spec]


def _is_size(spec: object) -> bool:
    values = _as_list(spec)
    is_whole = any(hasattr(v, "__index__") and not isinstance(v, bool) for v in values)
    return is_whole or not values or isinstance(spec, range | Mapping)


def _listed_sizes(sizes: Any) -> list[dict[str, Any]]:
    rows = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise TilewrightError(
            'Give sizes by name, as in {"rows": (1, 65536), "cols": [1024, 4096]}, or as a list '
            'such as [{"rows": 8, "cols": 1024}].'
        )
    numbers = [{name: size for name, size in row.items() if _is_size(size)} for row in rows]
    draw_problems("sizes", numbers)  # checks them
    return [
        {**row, **{name: int(size) for name, size in whole.items()}}
        for row, whole in zip(rows, numbers, strict=True)
    ]


def describe_sizes(sizes: SizeSet) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def trace_or_reason(inspector: Inspector, load: UserLoader, sizes: SizeSet) -> Trace | str:
    """Return what `run` launches at these sizes, or why that cannot be seen."""
    try:
        return inspector.call(_trace, load, sizes)
    except ChildDied as error:
        return f"it crashed: {error}"


def _trace(load: UserLoader, sizes: SizeSet) -> Trace | str:
    from tilewright.gpu_runner.autotuned.launches import trace_launches  # only children load torch

    return trace_launches(load, sizes)


def survey(
    inspector: Inspector, load: UserLoader, size_sets: Sequence[SizeSet]
) -> tuple[list[Trace], str | None]:
    """Trace each set of sizes. Return the traces, and a notice if some sizes are left out."""
    traces, reasons, crashes = [], [], 0
    for sizes in size_sets:
        if isinstance(found := trace_or_reason(inspector, load, sizes), Trace):
            traces.append(found)
            continue
        reasons.append(f"{describe_sizes(sizes)}: {found}")
        crashes += not inspector.is_running
        if crashes >= _MAX_CRASHES and not traces:
            break
    if not traces:
        raise TilewrightError(f"The function works at none of its sizes. At {reasons[0]}.")
    if not any(trace.launches for trace in traces):
        raise TilewrightError(
            "The function launches no autotuned kernel that has more than one config. Decorate "
            "the kernel with `tilewright.autotune`, and call it outside `torch.compile`."
        )
    notice = f"{len(reasons):,} of {len(size_sets):,} sizes are left out, such as "
    return traces, f"{notice}{reasons[0]}." if reasons else None


def kernels_of(traces: Iterable[Trace]) -> list[KernelIdentity]:
    """Return the kernels in the order of their first launches."""
    found = {launch.kernel.name: launch.kernel for trace in traces for launch in trace.launches}
    return list(found.values())
