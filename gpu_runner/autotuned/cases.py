"""Makes a family of one autotuned kernel in a user's function.

Its problems are the kernel's own calls, named as the decorator names them, so their rows join. The
function's sizes may be others, so each problem has a case, which says how to bring that call about.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from tilewright.core.families import Family, axes_of
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.ops.named import NamedProblem
from tilewright.gpu_runner.autotuned.calls import OTHER_DIMS
from tilewright.gpu_runner.autotuned.function import FunctionLoader, TorchFunction
from tilewright.gpu_runner.autotuned.inspector import Inspector
from tilewright.gpu_runner.autotuned.provider import TorchProvider
from tilewright.gpu_runner.autotuned.survey import SizeSet, Trace, UserLoader, trace_or_reason
from tilewright.gpu_runner.kernel import Skipped
from tilewright.policy.policy_file import KernelIdentity

_MAX_GUESSES = 8  # at the function's sizes, for a problem from another suite


class Case(NamedTuple):
    sizes: SizeSet
    kernel: str
    launches: frozenset[int]  # which of the kernel's launches in `run` have the problem, from 0


class _KnownCase(NamedTuple):
    problem: NamedProblem
    case: Case
    allowed: tuple[Config, ...] | None
    builds: Hashable


class KernelCases:
    """The problems on which a function launches one kernel."""

    def __init__(
        self,
        kernel: KernelIdentity,
        load: UserLoader,
        inspector: Inspector,
        traces: Sequence[Trace],
    ) -> None:
        self.kernel, self.load, self.inspector = kernel, load, inspector
        calls = [
            each.call for t in traces for each in t.launches if each.kernel.name == kernel.name
        ]
        self._has_other_dims = any(call.sizes[OTHER_DIMS] > 1 for call in calls)
        problems = [
            call.problem(kernel.name, with_other_dims=self._has_other_dims) for call in calls
        ]
        # An optional argument can add a size, and a family has one set of them.
        [(self.dims, _)] = Counter(problem.variant.dims for problem in problems).most_common(1)
        self._known: dict[Hashable, _KnownCase | None] = {}
        for trace in traces:
            self._add(trace)
        self._surveyed = [known for known in self._known.values() if known]
        self.prunes = any(known.allowed is not None for known in self._surveyed)

    @property
    def sizes(self) -> dict[NamedProblem, SizeSet]:
        """The function's sizes for each problem of the survey."""
        return {known.problem: known.case.sizes for known in self._surveyed}

    def _add(self, trace: Trace) -> None:
        name = self.kernel.name
        launches = [launch for launch in trace.launches if launch.kernel.name == name]
        problems = [x.call.problem(name, with_other_dims=self._has_other_dims) for x in launches]
        for problem, launch in zip(problems, launches, strict=True):
            if problem.variant.dims == self.dims and not self._known.get(_identity(problem)):
                numbers = frozenset(i for i, other in enumerate(problems) if other == problem)
                builds = (trace.builds, numbers) if trace.builds else problem
                case = Case(trace.sizes, name, numbers)
                self._known[_identity(problem)] = _KnownCase(problem, case, launch.allowed, builds)

    def find(self, problem: Problem) -> _KnownCase | None:
        """Return a problem's case. For one from another suite, try its sizes as the function's."""
        if (key := _identity(problem)) not in self._known:
            self._known[key] = None
            for sizes in self._likely_sizes(problem):
                if isinstance(trace := trace_or_reason(self.inspector, self.load, sizes), Trace):
                    self._add(trace)
                if self._known[key]:
                    break
        return self._known[key]

    def _likely_sizes(self, problem: Problem) -> list[SizeSet]:
        """Take each size from the kernel's argument that equals it, or try its usual values."""
        options = {
            name: [problem.dims[source]] if isinstance(source, str) else source
            for name, source in self._sources.items()
        }
        combinations = itertools.islice(itertools.product(*options.values()), _MAX_GUESSES)
        return [dict(zip(options, values, strict=True)) for values in combinations]

    @cached_property
    def _sources(self) -> dict[str, str | list[object]]:
        sources: dict[str, str | list[object]] = {}
        pairs = self.sizes.items()
        for name in self._surveyed[0].case.sizes:
            equal = [d for d in self.dims if all(p.dims[d] == s.get(name) for p, s in pairs)]
            values = list({repr(s.get(name)): s.get(name) for _, s in pairs}.values())
            sources[name] = name if name in equal else equal[0] if equal else values
        return sources


def _identity(problem: Problem) -> Hashable:
    """Return a value that ignores the order of the sizes, which a warehouse may change."""
    return frozenset(problem.dims.items()), problem.variant.named_tags


class AutotunedProvider(TorchProvider):
    """Times one kernel's configs by the time of the whole function that launches it."""

    def __init__(self, name: str, cases: KernelCases, fingerprint: str) -> None:
        self.name, self._cases, self._fingerprint = name, cases, fingerprint

    @property
    def cases(self) -> KernelCases:
        return self._cases

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def version(self, backend: str) -> str:
        """Return the decorator's version of the kernel, and then that of the function round it."""
        return f"{self.cases.kernel.version}+{self.fingerprint}"

    @cached_property
    def family(self) -> Family:
        cases, kernel = self.cases, self.cases.kernel
        tags = [problem.variant.tags for problem in cases.sizes]
        shared = [name for name in tags[0] if all(name in each for each in tags)]
        return Family(
            name=self.name,
            op=kernel.name,
            backends=self.backends,
            axes=axes_of(kernel.configs),
            supports_problem=lambda problem, _: cases.find(problem) is not None,
            user_defined=True,
            dims=cases.dims,
            tags={name: tuple(dict.fromkeys(each[name] for each in tags)) for name in shared},
            listed=kernel.configs,
            list_configs=(lambda problem, _: self.allowed(problem)) if cases.prunes else None,
            suite=lambda: dict.fromkeys(cases.sizes, 1.0),
        )

    def allowed(self, problem: Problem) -> Sequence[Config]:
        """Return the configs that the kernel's pruning leaves for a problem."""
        known = self.cases.find(problem)
        return (known and known.allowed) or self.cases.kernel.configs

    def specialisation(self, problem: Problem) -> Hashable:
        return known.builds if (known := self.cases.find(problem)) else problem

    def loader(self, problem: Problem) -> FunctionLoader:
        known = self.cases.find(problem)
        return partial(_load_case, self.cases.load, known and known.case)


def _load_case(load: UserLoader, case: Case | None) -> TorchFunction:
    from tilewright.gpu_runner.autotuned.launches import function_for_case  # imports torch

    return function_for_case(load, case) if case else TorchFunction(_refuse, _refuse)


def _refuse(*_: object) -> Sequence[object]:
    raise Skipped("no sizes of the function are known to launch the kernel with this problem")
