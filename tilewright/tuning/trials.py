"""Compiles, checks and times a kernel's configs on copies of one call's arguments."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any, Self

import triton
from triton.runtime.autotuner import Autotuner

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.status import Status
from tilewright.gpu_runner import torch_timing
from tilewright.gpu_runner.autotuned.builds import KernelBuild, compiling, recording_builds
from tilewright.gpu_runner.kernel import CannotRun, Skipped
from tilewright.gpu_runner.timing import Outcome
from tilewright.tuning import device, settings
from tilewright.tuning.agreement import OutputVote, TensorRoles
from tilewright.tuning.scratch import ScratchArguments

_SLOW_SHARE = 0.25  # of a round's configs; the last to compile, which the next round times
_MIN_TIME_US = 0.001  # the least that a journal's row can hold


def users_benchmarker(tuner: Any) -> Callable[..., Any] | None:
    """Return the `do_bench` that replaces the runner's method, as `warmup` and `rep` also make."""
    if tuner._do_bench is not None:
        return tuner.do_bench  # type: ignore[no-any-return]
    assigned = vars(tuner).get("do_bench")
    return None if assigned is triton.testing.do_bench else assigned


class Trials:
    """Tries configs on one call. Each method raises Skipped if the device's memory runs out."""

    def __init__(
        self,
        tuner: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        configs: Mapping[Config, Any],
        roles: TensorRoles,
    ) -> None:
        self._tuner, self._configs = tuner, configs
        self._scratch = _scratch_arguments(tuner.arg_names, args, kwargs)
        self._vote = OutputVote(self._scratch, self._launch_with_hooks, roles)
        self._on_gpu = device.current_gpu(tuner) is not None
        self._programs: dict[Config, int] = {}
        self._compiled: set[Config] = set()
        self._last_timed: Config | None = None
        self.outcomes: dict[Config, Outcome] = {}
        self.builds = 0  # that had to be compiled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._scratch.in_place:
            self._scratch.reset(self._scratch.tensors)
        del self._scratch, self._vote  # a cycle would hold the copies until the next collection

    @property
    def is_split(self) -> bool:
        """Whether the configs that were checked disagree on some output."""
        return self._vote.is_split

    @property
    def checked(self) -> list[Config]:
        return self._vote.voters

    def check(self, configs: Iterable[Config]) -> None:
        """Launch each config that has not been, and compare its outputs with the others'."""
        new = [c for c in configs if c not in self._vote.voters and c not in self.outcomes]
        self.compile(new)
        for config in new:
            if config in self.outcomes:
                continue
            try:
                with torch_timing.launch_errors_as_failures():
                    self._vote.add(config)
            except Skipped:
                raise
            except CannotRun as error:
                self.outcomes[config] = Outcome.failure(error.status, str(error))

    def wrong_configs(self) -> dict[Config, str]:
        with torch_timing.launch_errors_as_failures():
            return self._vote.wrong_configs()

    def undecided(self) -> dict[str, tuple[Config, Config]]:
        return self._vote.undecided()

    def time(self, configs: Sequence[Config]) -> list[float]:
        """Check and time the configs. Return their microseconds, infinite for those that fail."""
        self.check(configs)
        new = [config for config in configs if config not in self.outcomes]
        if self._on_gpu and not users_benchmarker(self._tuner):
            outcomes = self._time_calls([self._call(config) for config in new])
        else:
            outcomes = [self._benchmark(config) for config in new]
        for outcome in outcomes:
            if outcome.status is Status.SKIPPED:
                raise Skipped(str(outcome.reason))
        self.outcomes.update(zip(new, outcomes, strict=True))
        found = (self.outcomes[config] for config in configs)
        return [outcome.time_us if outcome.status is Status.OK else math.inf for outcome in found]

    def _time_calls(self, calls: Sequence[torch_timing.Call]) -> list[Outcome]:
        earlier = (each.time_us for each in self.outcomes.values() if each.samples_us)
        best_us = math.inf if self.is_split else min(earlier, default=math.inf)
        self._last_timed = None
        return torch_timing.time_calls(calls, best_us)

    def compile(self, configs: Sequence[Config], *, wait_for_all: bool = True) -> list[Config]:
        """Compile in parallel, and return the configs that are ready: all, or all but the slowest.

        Whatever is not compiled here is compiled by its launch.
        """
        layers = device.inner_layers(self._tuner)
        if not self._on_gpu or len(configs) < 2 or any(isinstance(x, Autotuner) for x in layers):
            return list(configs)
        new = [config for config in configs if config not in self._compiled]
        missing = {config: builds for config in new if (builds := self._missing_builds(config))}
        try:
            if missing:
                self._wait_for(missing, 0 if wait_for_all else int(_SLOW_SHARE * len(configs)))
        except (TilewrightError, OSError) as error:
            settings.warn_once("compilers", f"Tilewright cannot compile in parallel: {error}")
            missing.clear()
        self._compiled.update(ready := [config for config in configs if not missing.get(config)])
        return ready

    def _missing_builds(self, config: Config) -> set[KernelBuild]:
        # An error recurs at the launch, which knows whether it ends tuning.
        with recording_builds() as builds, suppress(Exception):
            self._launch(config)
        return {build for build in builds if not build.is_built()}

    def _wait_for(self, missing: Mapping[Config, set[KernelBuild]], may_leave: int) -> None:
        """Compile, and take each build out of `missing`, until at most `may_leave` configs wait."""
        builds, fatal = list(dict.fromkeys(chain(*missing.values()))), {}
        self.builds += len(builds)
        with compiling(builds) as finished:
            torch_timing.start_timer()  # which compiles too
            for build, failure in finished:
                for config in (config for config, own in missing.items() if build in own):
                    missing[config].remove(build)
                    if failure and failure.status is not Status.UNSUPPORTED:
                        fatal[config] = failure  # it would crash or hang this process
                if sum(map(bool, missing.values())) <= may_leave:
                    break
        crashes = [failure.reason for failure in fatal.values() if failure.status is Status.CRASHED]
        if len(crashes) == sum(not own for own in missing.values()) > 2:  # not the configs' fault
            raise TilewrightError(crashes[0])
        self.outcomes |= {config: Outcome.failure(*failure) for config, failure in fatal.items()}

    def _hook_arguments(self, config: Config) -> dict[str, Any]:
        return {**self._scratch.by_name, **self._configs[config].all_kwargs()}

    def _launch(self, config: Config) -> None:
        """Launch as a later call will: the config's own hook, then the kernel."""
        if hook := self._configs[config].pre_hook:
            hook(self._hook_arguments(config))
        self._run(config, self._scratch.kwargs)

    def _run(self, config: Config, kwargs: Mapping[str, Any]) -> None:
        self._tuner.fn.run(*self._scratch.args, **kwargs, **self._configs[config].all_kwargs())

    def _launch_with_hooks(self, config: Config, inspect: Callable[[], object] = lambda: 0) -> None:
        """Launch as Triton's trials do. `inspect` sees the outputs before a hook restores them."""
        tuner, arguments = self._tuner, self._hook_arguments(config)
        if hook := self._configs[config].pre_hook:
            hook(arguments)
        if tuner.user_defined_pre_hook:
            tuner.pre_hook(arguments)
        else:
            zero_tensors(tuner, arguments)
        try:
            self._run(config, self._counting_programs(config))
        except Exception as error:
            if tuner.user_defined_post_hook:
                tuner.post_hook(arguments, exception=error)
            raise
        inspect()
        if tuner.user_defined_post_hook:
            tuner.post_hook(arguments, exception=None)

    def _counting_programs(self, config: Config) -> Mapping[str, Any]:
        """Return the call's keywords, with a grid that notes its size at the first launch."""
        if config in self._programs or not self._on_gpu:
            return self._scratch.kwargs
        grid = self._scratch.kwargs["grid"]

        def counting_grid(meta: Mapping[str, Any]) -> Any:
            sizes = grid(meta) if callable(grid) else grid
            self._programs[config] = int(math.prod(sizes))
            return sizes

        return {**self._scratch.kwargs, "grid": counting_grid}

    def _call(self, config: Config) -> torch_timing.Call:
        tuner, written = self._tuner, self._vote.written
        has_hooks = tuner.user_defined_pre_hook or tuner.user_defined_post_hook

        with torch_timing.launch_errors_as_failures():
            restored = self._vote.written_integers if self._vote.is_repeatable else written

        def before() -> None:
            self._scratch.reset(restored if config is self._last_timed else written)
            self._last_timed = config
            if not has_hooks:
                zero_tensors(tuner, self._scratch.by_name)

        launch = partial(self._launch_with_hooks if has_hooks else self._launch, config)
        programs = self._programs.get(config) or None
        return torch_timing.Call(launch, before, programs=programs, has_launched=True)

    def _benchmark(self, config: Config) -> Outcome:
        """Time with a `do_bench`. It would count copying, so floats are restored only if asked."""
        written = self._vote.written
        restored = {
            *self._vote.written_integers,
            *set(written).intersection(self._tuner.restore_value),
        }

        def kernel_call() -> None:
            self._scratch.reset(restored)
            self._launch_with_hooks(config)

        own: list[Outcome] = []

        def runners_method(function: Callable[[], object], quantiles: Sequence[float]) -> Any:
            call = self._call(config) if function is kernel_call else torch_timing.Call(function)
            own.extend(self._time_calls([call]))
            return [own[-1].time_us / 1e3 if own[-1].samples_us else math.inf] * len(quantiles)

        self._scratch.reset(written)
        try:
            with (
                torch_timing.launch_errors_as_failures(),
                _as_default_benchmarker(runners_method) if self._on_gpu else nullcontext(),
            ):
                result = self._tuner.do_bench(kernel_call, quantiles=(0.5, 0.2, 0.8))
        except CannotRun as error:
            return Outcome.failure(error.status, str(error))
        time_us = 1e3 * float(result[0] if hasattr(result, "__len__") else result)
        if own and (not own[-1].samples_us or math.isclose(own[-1].time_us, time_us)):
            return own[-1]
        if not time_us < math.inf:
            return Outcome.failure(Status.UNSUPPORTED, f"do_bench returned {result}")
        samples, programs = (max(time_us, _MIN_TIME_US),), self._programs.get(config) or None
        return Outcome(Status.OK, samples_us=samples, method="do_bench", programs=programs)


@contextmanager
def _as_default_benchmarker(method: Callable[..., Any]) -> Iterator[None]:
    """Give `method` to a `do_bench` that only wraps the driver's, as flash-linear-attention's does.

    A call with options of its own, or from another thread, still gets the driver's.
    """
    driver, thread = triton.runtime.driver.active, threading.get_ident()
    get_benchmarker = driver.get_benchmarker

    def benchmarker(function: Callable[[], object], *args: Any, **options: Any) -> Any:
        is_plain = not args and options.keys() == {"quantiles"} and options["quantiles"]
        chosen = method if is_plain and threading.get_ident() == thread else get_benchmarker()
        return chosen(function, *args, **options)

    driver.get_benchmarker = lambda: benchmarker
    try:
        yield
    finally:
        driver.get_benchmarker = get_benchmarker


def _scratch_arguments(
    names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ScratchArguments:
    with suppress(Skipped), torch_timing.launch_errors_as_failures():
        return ScratchArguments(names, args, kwargs, in_place=False)
    with torch_timing.launch_errors_as_failures():
        return ScratchArguments(names, args, kwargs, in_place=True)


def zero_tensors(tuner: Any, arguments: Mapping[str, Any]) -> None:
    """Apply `reset_to_zero`. Triton's own hook would also clone, and before 3.8 fails on None."""
    for name in tuner.reset_to_zero:
        if arguments.get(name) is not None:
            arguments[name].zero_()
