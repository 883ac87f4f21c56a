"""Checks and times a `TorchFunction` on one problem. It runs in a child process."""

import math
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from typing import Any

import torch
import triton
from triton.compiler.errors import CompilationError
from triton.runtime import _allocation
from triton.runtime.jit import JITFunction

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status
from tilewright.gpu_runner.autotuned.builds import compile_error_reason
from tilewright.gpu_runner.autotuned.function import FunctionLoader, TorchFunction, describe_error
from tilewright.gpu_runner.autotuned.operands import Operands, PoisonedAllocations
from tilewright.gpu_runner.autotuned.outputs import relative_error, tensors_in, tolerance_for
from tilewright.gpu_runner.kernel import CannotRun, Skipped, Wrong, require_close
from tilewright.gpu_runner.throttle_monitor import ThrottleMonitor
from tilewright.gpu_runner.timing import Outcome, TimingUpdate
from tilewright.gpu_runner.torch_timing import (
    MAX_LAUNCHES,
    Call,
    launch_errors_as_failures,
    time_call_trials,
)

_COPIES_BYTES = 1 << 30  # of all the copies of a problem's inputs together
_MAX_SHARED_BYTES = 1 << 16  # of tensors outside the inputs, which would stay cached across copies
_MAX_WORKSPACE_BYTES = 1 << 24  # larger inputs are compared after the first launch only
_WINNING_LEAD, _MAX_VOTERS = 3, 9  # in the vote that stands in for a reference
_MIN_CHECKED = 4
_NO_MAJORITY = ". No result has a majority, so it may be the right one: give a reference"

# The latest configs of each family that passed. They vote where a problem has too few of its own.
_witnesses: dict[str, deque[Config]] = defaultdict(lambda: deque(maxlen=_WINNING_LEAD))


@contextmanager
def errors_as(kind: type[CannotRun], subject: str) -> Iterator[None]:
    """Turn an exception in the user's code into a failure. If the device is broken, raise that."""
    try:
        with launch_errors_as_failures():
            yield
    except (CannotRun, TilewrightError):
        raise
    except CompilationError as error:
        raise CannotRun(f"it does not compile: {compile_error_reason(error)}") from error
    except Exception as error:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        raise kind(f"{subject} raised {describe_error(error)}") from error


def make_inputs(make: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    """Return a problem's inputs, with the same random values each time."""
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():
        torch.cuda.manual_seed(0)
    with errors_as(Skipped, "inputs"):
        return make()


def release_memory() -> None:
    """Return a large problem's memory to the device, which another process may need."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 4 * _COPIES_BYTES:
        torch.cuda.empty_cache()


class FunctionHarness:
    """Holds one problem's inputs and expected result, and makes a `Call` of each config."""

    def __init__(self, function: TorchFunction, problem: Problem) -> None:
        self._function = function
        with errors_as(Skipped, "copying the inputs"):
            self._operands = Operands(make_inputs(partial(function.inputs, problem)))
        self._written: set[int] = set()  # the storages that right launches overwrite
        self._has_passed = False
        self._expected: list[Any] | None = None
        self._reference_writes: list[int] = []
        self._reference_returns = self._has_majority = True
        self._outside: list[weakref.ref[Any]] = []  # storages of kernels' arguments, not inputs
        self._programs: dict[Config, int] = {}
        if function.reference:
            self._run_reference(function.reference)

    def _run_reference(self, reference: Callable[..., object]) -> None:
        operands = self._operands
        with errors_as(Skipped, "the reference"):
            returned = tensors_in(reference(*operands.values))
            self._reference_returns, self._reference_writes = bool(returned), operands.changed()
            results = [*returned, *operands.tensors_at(self._reference_writes)]
            self._expected = [tensor.detach().clone() for tensor in results]
            operands.restore()
        if not self._expected:
            raise Skipped("the reference neither returns a tensor nor changes its inputs")

    def vote(self, configs: Sequence[Config]) -> Iterator[int]:
        """With no reference, expect what most configs give. Yield each one's position first."""
        results: list[list[Any]] = []
        votes: list[int] = []
        for position, config in enumerate(configs[:_MAX_VOTERS] if self._expected is None else ()):
            yield position
            with suppress(CannotRun), errors_as(CannotRun, "it"):  # its own check raises it again
                result = self._result_of(config)
                if (alike := self._first_alike(result, results)) is None:
                    results.append([tensor.detach().clone() for tensor in result])
                    votes.append(1)
                else:
                    votes[alike] += 1
            self._operands.restore()
            if 2 * max(votes, default=0) - sum(votes) >= _WINNING_LEAD:
                break
        if sum(votes) > 1:
            # Of equals, take the one that leaves the fewest elements unwritten.
            ranks = [(n, -_nan_count(result)) for n, result in zip(votes, results, strict=True)]
            self._expected = results[ranks.index(max(ranks))]
            self._has_majority = 2 * max(votes) > sum(votes)

    def _first_alike(self, result: list[Any], others: list[list[Any]]) -> int | None:
        for index, other in enumerate(others):
            with suppress(Wrong):
                require_close(relative_error(result, other), self._tolerance(result))
                return index
        return None

    def check(self, config: Config) -> float | None:
        """Launch a config and return its relative error, if that is known. Raise if it is wrong."""
        try:
            with errors_as(CannotRun, "it"):
                self._operands.restore(self._written)
                result, error = self._result_of(config), None
                if self._expected is not None:
                    error = relative_error(result, self._expected)
                    require_close(error, self._tolerance(result))
                # A config may need a workspace that the others leave alone.
                limit = _MAX_WORKSPACE_BYTES if self._has_passed else math.inf
                self._written.update(self._operands.changed(limit))
                self._has_passed = True
                return error
        except CannotRun as failure:
            self._operands.restore()  # a stray write would fail the next config too
            if isinstance(failure, Wrong) and not self._function.reference:
                doubt = "" if self._has_majority else _NO_MAJORITY
                raise Wrong(f"it disagrees with the other configs: {failure}{doubt}") from failure
            raise

    def _result_of(self, config: Config) -> list[Any]:
        """Launch a config. Its result is what it returns, or else the inputs that it overwrites."""
        operands = self._operands
        with _watching_launches(partial(self._note_launch, config)), PoisonedAllocations():
            returned = tensors_in(self._function.launch(config, *operands.values))
        if not (returned or self._reference_writes):
            returned = operands.tensors_at(self._written or operands.changed())
        compared = returned if self._reference_returns else []
        return [*compared, *operands.tensors_at(self._reference_writes)]

    def _tolerance(self, result: list[Any]) -> float:
        if self._function.tolerance is not None:
            return self._function.tolerance
        # Inputs of fp8 are exact, and it is rounding in wider types that differs between configs.
        return tolerance_for([result, [t for t in self._operands.tensors if t.dtype.itemsize > 1]])

    def _note_launch(self, config: Config, grid: Any, arguments: dict[str, Any]) -> None:
        if config not in self._programs and config.axes.keys() <= arguments.keys():
            self._programs[config] = int(math.prod(grid(arguments) if callable(grid) else grid))
        if not self._has_passed:
            values = [getattr(value, "base", value) for value in arguments.values()]  # descriptors
            storages = (tensor.untyped_storage() for tensor in tensors_in(values))
            self._outside += [
                weakref.ref(s) for s in storages if self._operands.position_of(s) is None
            ]

    @cached_property
    def _copies(self) -> list[Operands]:
        """Further sets of inputs, so that short launches run back to back with the cache cold."""
        lasting = {
            id(storage): storage.nbytes() for ref in self._outside if (storage := ref()) is not None
        }
        if sum(lasting.values()) > _MAX_SHARED_BYTES or not self._operands.size:
            return []
        count = min(MAX_LAUNCHES, _COPIES_BYTES // self._operands.size) - 1
        with suppress(torch.OutOfMemoryError):
            return [self._operands.copy() for _ in range(count)]
        return []

    def call(self, config: Config) -> Call:
        """Check a config, and return the call that times it."""
        error = self.check(config)
        sets = [self._operands, *self._copies]

        def restore() -> None:
            for operands in sets:
                operands.restore(self._written)

        launch, *on_copies = (partial(self._function.launch, config, *o.values) for o in sets)
        programs = self._programs.get(config)
        return Call(launch, restore, lambda _: error, programs, on_copies, has_launched=True)


def _nan_count(tensors: list[Any]) -> int:
    return sum(int(tensor.isnan().sum()) for tensor in tensors)


@contextmanager
def _watching_launches(watch: Callable[[Any, dict[str, Any]], None]) -> Iterator[None]:
    """Call `watch` with the grid and the arguments by name of each Triton launch in the block."""

    def run(kernel: Any, *args: Any, grid: Any, **kwargs: Any) -> Any:
        compiled = real_run(kernel, *args, grid=grid, **kwargs)
        if not kwargs["warmup"]:
            defaults = {p.name: p.default for p in kernel.params if p.has_default}
            watch(grid, defaults | dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
        return compiled

    real_run, JITFunction.run = JITFunction.run, run
    try:
        yield
    finally:
        JITFunction.run = real_run


@cache
def _prepare_process() -> None:
    # A backward pass would otherwise launch from another thread, where nothing is poisoned.
    torch.autograd.set_multithreading_enabled(False)
    # Descriptors that a kernel makes need an allocator, and a script's own does not reach a child.
    if isinstance(_allocation._allocator.get(), _allocation.NullAllocator):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


def time_function(
    load: FunctionLoader, instances: Sequence[Instance], monitor: ThrottleMonitor | None
) -> Iterator[TimingUpdate]:
    """Check and time instances of one problem."""
    _prepare_process()
    yield from _time_function(load(), instances, monitor)
    release_memory()


def _time_function(
    function: TorchFunction, instances: Sequence[Instance], monitor: ThrottleMonitor | None
) -> Iterator[TimingUpdate]:
    configs, witnesses = [i.config for i in instances], _witnesses[instances[0].family]
    try:
        harness = FunctionHarness(function, instances[0].problem)
    except CannotRun as error:
        failure = Outcome.failure(error.status, str(error))
        yield from (TimingUpdate(position, failure) for position in range(len(instances)))
        return
    for position in harness.vote(list(dict.fromkeys([*configs, *witnesses]))):
        if position < len(configs):
            yield TimingUpdate(position)
    for update in time_call_trials(len(configs), lambda i: harness.call(configs[i]), monitor):
        is_checked = update.outcome and update.outcome.rel_error is not None
        if is_checked and configs[update.position] not in witnesses:
            witnesses.append(configs[update.position])
        yield update


def check_configs(
    load: FunctionLoader, problem: Problem, configs: Sequence[Config], seconds: float = math.inf
) -> list[Outcome]:
    """Check each config's answer, and time nothing. This works in Triton's interpreter.

    After `seconds`, and at least a few configs, the rest get no outcome.
    """
    try:
        harness = FunctionHarness(load(), problem)
    except CannotRun as error:
        return [Outcome.failure(error.status, str(error))] * len(configs)
    deque(harness.vote(configs), maxlen=0)
    outcomes, deadline = list[Outcome](), time.monotonic() + seconds
    for config in configs:
        if len(outcomes) >= _MIN_CHECKED and time.monotonic() > deadline:
            break
        try:
            outcomes.append(Outcome(Status.OK, rel_error=harness.check(config), method=None))
        except CannotRun as error:
            outcomes.append(Outcome.failure(error.status, str(error)))
    return outcomes
