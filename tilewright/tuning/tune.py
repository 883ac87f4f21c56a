"""`tilewright.tune`, which learns the configs of a function's kernels over ranges of sizes."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import KernelInterface

from tilewright.core.errors import TilewrightError
from tilewright.core.files import explain_os_errors
from tilewright.core.log import format_duration, log, showing_messages
from tilewright.gpu_runner.autotuned.cases import AutotunedProvider, KernelCases
from tilewright.gpu_runner.autotuned.function import PickledValue
from tilewright.gpu_runner.autotuned.inspector import Inspector
from tilewright.gpu_runner.autotuned.survey import (
    SizeSet,
    UserFunctions,
    check_signature,
    draw_sizes,
    kernels_of,
    survey,
    trace_or_reason,
)
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.policy.policy_file import (
    PROGRAM_POLICY_FILE,
    KernelIdentity,
    PolicyEntry,
    existing_entries,
    policy_file_beside,
    update_policy_file,
)
from tilewright.policy.policy_set import PolicySet
from tilewright.tuning.cache import cache_folder, function_journal
from tilewright.tuning.fingerprint import code_fingerprint
from tilewright.tuning.function_search import search_kernel
from tilewright.tuning.interpreter_check import affordable_sizes, check_kernel
from tilewright.tuning.session import DEFAULT_TIMEOUTS, open_workers
from tilewright.tuning.tuned_policy import TunedPolicy

_TIMINGS_PER_SIZE, _MIN_SIZES, _MAX_SIZES = 8, 96, 1000  # that are drawn from ranges


def tune(
    run: Callable[..., object],
    inputs: Callable[..., Any],
    sizes: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    reference: Callable[..., object] | None = None,
    budget: int = 2000,
    *,
    where: Callable[..., object] | None = None,
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUTS.timeout_s,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> TunedPolicy:
    """Tune each autotuned kernel that `run(*inputs(**sizes))` launches, and write its policy file.

    Each of `sizes` is a number, a list of choices, a pair `(low, high)` or a `range`; or `sizes`
    lists exact sets of them. `where(**sizes)` says which to keep. Each kernel gets up to `budget`
    timings of the whole function. Its result must be within `tolerance` of `reference`, which takes
    the same arguments, or else of the other configs'. A config that takes over `timeout` seconds
    has hung. `out` names the policy file, which is otherwise beside the kernel.

    Return the policy of the first kernel. A call that was killed resumes when it is made again.
    """
    functions = UserFunctions(run, inputs, reference, tolerance)
    _check_arguments(functions, where, budget, timeout)
    count = min(max(budget // _TIMINGS_PER_SIZE, _MIN_SIZES), _MAX_SIZES)
    size_sets = draw_sizes(sizes, count, seed, where)
    check_signature("inputs", inputs, size_sets[0])
    with nullcontext() if quiet else showing_messages():
        if triton.knobs.runtime.interpret:
            return _check_in_interpreter(functions, size_sets, budget)
        if not torch.cuda.is_available():
            raise TilewrightError(
                f"Tuning needs a GPU, and torch {torch.__version__} finds none. To check the "
                "function's wiring and answers without one, set TRITON_INTERPRET=1."
            )
        path = Path(out).expanduser().absolute() if out else None
        with explain_os_errors(cache_folder()):
            return _tune_on_gpu(functions, size_sets, int(budget), Timeouts(timeout), path, seed)


def _check_arguments(functions: UserFunctions, where: object, budget: Any, timeout: Any) -> None:
    run, inputs, reference, tolerance = functions
    given = {"run": run, "inputs": inputs, "reference": reference, "where": where}
    for name, value in given.items():
        if not (callable(value) or (value is None and name in ("reference", "where"))):
            raise TilewrightError(f"{name} must be a function, not {type(value).__name__}.")
    if isinstance(run, KernelInterface):
        raise TilewrightError("run must be the Python function that launches the kernel.")
    if isinstance(budget, bool) or not isinstance(budget, Integral) or budget < 1:
        raise TilewrightError(f"budget must be a number of timings from 1 up, not {budget!r}.")
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise TilewrightError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise TilewrightError(f"tolerance must be a number from 0 up, not {tolerance!r}.")


def _providers(
    functions: UserFunctions,
    size_sets: Sequence[SizeSet],
    inspector: Inspector,
    is_interpreted: bool = False,
) -> Iterator[AutotunedProvider]:
    """Yield a provider for each kernel. They work until the iteration ends."""
    # A child imports `run`'s module afresh, so it is told of any configs assigned since.
    scope = getattr(functions.run, "__globals__", {})
    pickled = PickledValue(functions, [v for v in scope.values() if isinstance(v, Autotuner)])
    if is_interpreted:
        size_sets = affordable_sizes(size_sets, partial(trace_or_reason, inspector, pickled.load))
    traces, notice = survey(inspector, pickled.load, size_sets)
    if notice:
        log.warning(notice)
    for kernel in kernels_of(traces):
        cases = KernelCases(kernel, pickled.load, inspector, traces)
        # The decorator's family has the kernel's name, and its times are of one launch alone.
        yield AutotunedProvider(f"{kernel.name}.run", cases, code_fingerprint(functions))


def _check_in_interpreter(
    functions: UserFunctions, size_sets: Sequence[SizeSet], budget: int
) -> TunedPolicy:
    with closing(Inspector({"TRITON_INTERPRET": "1"})) as inspector:
        inspector.start()
        policies = [
            _main_policy(check_kernel(provider, budget), provider, None)
            for provider in _providers(functions, size_sets, inspector, is_interpreted=True)
        ]
    return policies[0]


def _tune_on_gpu(
    functions: UserFunctions,
    size_sets: Sequence[SizeSet],
    budget: int,
    timeouts: Timeouts,
    out: Path | None,
    seed: int,
) -> TunedPolicy:
    policies, started = [], time.monotonic()
    log.info(f"Looking at the function's launches at {len(size_sets):,} sizes")
    with open_workers(timeouts) as workers:
        for provider in _providers(functions, size_sets, workers.inspector):
            kernel = provider.cases.kernel
            path = out or _policy_path(kernel)
            existing_entries(path)  # a damaged file is refused before the work, and not after it
            with workers.session(provider, function_journal(kernel, workers.target)) as session:
                policy_set = search_kernel(session, provider, budget, seed)
            update_policy_file(path, [PolicyEntry(kernel, policy_set)])
            policies.append(_main_policy(policy_set, provider, path))
            log.info(
                f"{kernel.name} on {workers.target.name}, after "
                f"{format_duration(time.monotonic() - started)}: {policy_set.score}. Wrote {path}"
            )
    return policies[0]


def _policy_path(kernel: KernelIdentity) -> Path:
    """Return the file beside the kernel, unless that is an installed package or has no file."""
    file = Path(kernel.file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    if is_installed or not file.is_file() or not os.access(file.parent, os.W_OK):
        return Path(PROGRAM_POLICY_FILE).absolute()
    return policy_file_beside(file)


def _main_policy(
    policy_set: PolicySet, provider: AutotunedProvider, path: Path | None
) -> TunedPolicy:
    """Return the policy of the tags that most of the kernel's problems have."""
    sizes = provider.cases.sizes
    variants = Counter(p.variant for p in sizes if p.variant in policy_set.policies)
    return TunedPolicy(policy_set, variants.most_common(1)[0][0], sizes, path)
