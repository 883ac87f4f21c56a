"""Takes over the choice of config from every Triton `Autotuner`. It runs only in children."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner, Heuristics

from tilewright.core.instances import Config
from tilewright.gpu_runner.autotuned.calls import describe_call, kernel_identity
from tilewright.gpu_runner.autotuned.cases import Case
from tilewright.gpu_runner.autotuned.configs import config_table
from tilewright.gpu_runner.autotuned.dry_runs import dry_run
from tilewright.gpu_runner.autotuned.function import TorchFunction
from tilewright.gpu_runner.autotuned.harness import errors_as, make_inputs, release_memory
from tilewright.gpu_runner.autotuned.survey import Launch, SizeSet, Trace, UserFunctions, UserLoader
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.torch_timing import launch_errors_as_failures

# Stands in for `Autotuner.run`. It gets the kernel, the arguments and the keywords.
Launcher = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_identity = cache(kernel_identity)
_launchers: list[Launcher] = []  # the last one is in force


def _run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    if len(tuner.configs) == 1:
        return _launch_with(tuner.configs[0], tuner, args, kwargs)
    if _launchers:
        return _launchers[-1](tuner, args, kwargs)
    # A launch from `inputs` or from the reference is not tuned.
    return _launch_first_that_fits([*_allowed(tuner, args, kwargs).values()], tuner, args, kwargs)


def _take_over(kind: Any = Autotuner) -> None:
    if vars(kind).get("run", _run) is not _run:
        kind.run = _run
    for subclass in kind.__subclasses__():
        _take_over(subclass)


@contextmanager
def _launching_by(launcher: Launcher) -> Iterator[None]:
    _launchers.append(launcher)
    try:
        yield
    finally:
        _launchers.pop()


def _launch_with(config: Any, tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Launch as Triton does once it has chosen. The caller may read `best_config` afterwards."""
    tuner.best_config, keywords = config, config.all_kwargs()
    if config.pre_hook:
        config.pre_hook({**_by_name(tuner, args), **kwargs, **keywords})
    return tuner.fn.run(*args, **kwargs, **keywords)


def _launch_first_that_fits(
    configs: list[Any], tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Launch the first config that fits the device, and remove those before it from the list."""
    while len(configs) > 1:
        with suppress(CannotRun), launch_errors_as_failures():
            return _launch_with(configs[0], tuner, args, kwargs)
        del configs[0]
    return _launch_with(configs[0], tuner, args, kwargs)


def _by_name(tuner: Any, args: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(tuner.arg_names, args, strict=False))


@cache
def _all_configs(tuner: Any) -> Mapping[Config, Any]:
    return config_table(tuner.configs)


def _prunes(tuner: Any) -> bool:
    return bool(tuner.early_config_prune or tuner.perf_model)


def _allowed(tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Mapping[Config, Any]:
    if not _prunes(tuner):
        return _all_configs(tuner)
    tuner.nargs = _by_name(tuner, args)
    return config_table(tuner.prune_configs(kwargs))


def _has_inner_heuristics(tuner: Any) -> bool:
    """Return whether constants may depend on both the config and the sizes, as `EVEN_K` does."""
    return isinstance(tuner.fn, Heuristics)


def _inputs_of(functions: UserFunctions, sizes: SizeSet) -> list[Any]:
    """Return one value: the keywords of `run` or the list of its arguments."""
    _take_over()
    keywords = dict(sizes)
    device = inspect.signature(functions.inputs).parameters.get("device")
    if device and (device.default is device.empty or not torch.cuda.is_available()):
        keywords.setdefault("device", "cuda" if torch.cuda.is_available() else "cpu")
    made = functions.inputs(**keywords)
    return [made if isinstance(made, Mapping | tuple | list) else [made]]


def _call(function: Callable[..., object], arguments: Any) -> object:
    return function(**arguments) if isinstance(arguments, Mapping) else function(*arguments)


def trace_launches(load: UserLoader, sizes: SizeSet) -> Trace | str:
    """Return the autotuned launches of `run` at these sizes, without making them, or why not."""
    functions, launches, is_regular = load(), [], True

    def record(tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        nonlocal is_regular
        allowed = _allowed(tuner, args, kwargs)
        call = describe_call(tuner, _by_name(tuner, args) | kwargs)
        launches.append(Launch(_identity(tuner), call, tuple(allowed) if _prunes(tuner) else None))
        is_regular = is_regular and not _has_inner_heuristics(tuner)
        return _launch_with(next(iter(allowed.values())), tuner, args, kwargs)

    try:
        [arguments] = make_inputs(lambda: _inputs_of(functions, sizes))
        with dry_run() as builds, _launching_by(record), errors_as(CannotRun, "run"):
            _call(functions.run, arguments)
    except CannotRun as error:
        # After the launches, a failure may come from the outputs that they would have written.
        if not launches or error.status is not CannotRun.status:
            return str(error)
    finally:
        arguments = None
        release_memory()
    keys = tuple(build.key for build in builds)
    return Trace(sizes, tuple(launches), keys if is_regular and keys else None)


def function_for_case(load: UserLoader, case: Case) -> TorchFunction:
    """Return the user's function, in which a given config serves the case's launches.

    Its other launches get their first config that fits, so they add the same time to every config.
    """
    functions, counts = load(), Counter[str]()
    allowed: dict[tuple[str, int], Mapping[Config, Any]] = {}
    fitting: dict[tuple[str, int], list[Any]] = {}

    def launch(config: Config, arguments: Any) -> object:
        def choose(tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            name = _identity(tuner).name
            place, counts[name] = (name, counts[name]), counts[name] + 1
            if place not in allowed:
                allowed[place] = _allowed(tuner, args, kwargs)
                fitting[place] = list(allowed[place].values())
            if name != case.kernel or place[1] not in case.launches:
                return _launch_first_that_fits(fitting[place], tuner, args, kwargs)
            if config not in allowed[place]:
                raise CannotRun("the kernel does not offer this config at these sizes")
            return _launch_with(allowed[place][config], tuner, args, kwargs)

        counts.clear()
        with _launching_by(choose):
            result = _call(functions.run, arguments)
        if counts[case.kernel] <= min(case.launches):
            raise CannotRun(f"run does not launch {case.kernel} with this problem")
        return result

    reference = functions.reference
    return TorchFunction(
        inputs=lambda _: _inputs_of(functions, case.sizes),
        launch=launch,
        reference=reference and (lambda arguments: _call(reference, arguments)),
        tolerance=functions.tolerance,
    )
