"""The launch path of an autotuned kernel: a table from a call's arguments to its config."""

import atexit
import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from tilewright.gpu_runner.autotuned.calls import OTHER_DIMS, KernelCall, describe_call, may_be_size
from tilewright.policy.policy_file import written_files
from tilewright.tuning import device
from tilewright.tuning.cache import MAX_COUNTED_PROBLEMS, add_call_counts, journal_path
from tilewright.tuning.call_form import CallForm, Getter, form_of, getter
from tilewright.tuning.picker import Options, Picker

_MAX_LAUNCHES = 4096  # that are remembered; the table is emptied when it is full
_DOES_NOT_FIT = (OutOfResources, PTXASError, CompileTimeAssertionFailure)
_PLAIN_TYPES = (int, bool, str)


class _Signature(NamedTuple):
    """Says how the arguments decide the config, for calls that pass the same ones the same way."""

    keyed: Getter  # those in `key`
    exact: Getter  # others that a policy or a pruning function may read
    rounded: Getter  # others, of which only the power of two counts
    first_tensor: int


@dataclass(slots=True)
class _Launch:
    config: Any
    keywords: dict[str, Any]
    key: tuple[Any, ...]  # in the kernel's `cache`
    cached: Any  # what that held. If a user changes it, this launch is out of date
    call: KernelCall
    count: int = 0


class Launcher:
    """Launches one autotuned kernel. A call that was met before takes no lock."""

    def __init__(self, tuner: Any, options: Options) -> None:
        self.tuner, self._options, self.lock = tuner, options, threading.RLock()
        # A subclass with a `run` of its own may keep something else in `cache`.
        self._holder = _CacheHolder() if hasattr(tuner, "tilewright_ignores_cache") else tuner
        self.this_thread = threading.local()  # has the `config` of its last launch
        self._signatures: dict[tuple[Any, ...], _Signature] = {}
        self._forms: dict[tuple[Any, ...], CallForm] = {}
        self._launches: dict[tuple[Any, ...], _Launch] = {}
        self._own_entries: dict[tuple[Any, ...], Any] = {}  # of `cache`; the others are a user's
        self._counts: Counter[str] = Counter()
        self._picker: Picker | None = None
        self._configs: Sequence[Any] = ()
        self._config_count = self._files_written = 0

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tuner = self.tuner
        if len(configs := tuner.configs) == 1:
            return self._launch(configs[0], configs[0].all_kwargs(), args, kwargs)
        names = (len(args), *kwargs)
        signature = self._signatures.get(names)
        launch = None
        if (
            signature
            and configs is self._configs
            and len(configs) == self._config_count
            and len(written_files) == self._files_written
        ):
            values = (*args, *kwargs.values())
            lookup = _lookup_key(names, signature, values)
            launch = self._launches.get(lookup) or self._ask_policy(lookup, values)
        if not launch or self._holder.cache.get(launch.key) is not launch.cached:
            launch = self._choose(args, kwargs)
        launch.count += 1
        try:
            return self._launch(launch.config, launch.keywords, args, kwargs)
        except _DOES_NOT_FIT as error:
            return self._launch_another(launch.config, error, args, kwargs)

    def _ask_policy(self, lookup: tuple[Any, ...], values: tuple[Any, ...]) -> _Launch | None:
        """Choose quickly, if the call differs only in its sizes from one that a policy served."""
        form = self._forms.get((lookup[0], form_of(values, lookup[1])))
        if not (form and self._picker and (described := form.describe(values))):
            return None
        (call, key), cache = described, self._holder.cache
        with self.lock:
            is_own = cache.get(key) is self._own_entries.get(key)
            config = self._picker.trusted_pick(call) if is_own else None
            if config is None or len(self._launches) >= _MAX_LAUNCHES:
                return None
            cached = self._own_entries[key] = cache.setdefault(key, config)
            launch = self._launches[lookup] = _Launch(
                config, config.all_kwargs(), key, cached, call
            )
            return launch

    def _launch(
        self, config: Any, keywords: Mapping[str, Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        tuner = self.tuner
        self.this_thread.config = vars(tuner)["best_config"] = config
        if config.pre_hook is not None:
            config.pre_hook({**self._by_name(args), **kwargs, **keywords})
        return tuner.fn.run(*args, **kwargs, **keywords)

    def _launch_another(
        self, config: Any, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Try the next picks, since a config that was not timed at these sizes may not fit."""
        failed = [config]
        while True:
            try:
                launch = self._choose(args, kwargs, failed)
            except _NoConfigLeftError:
                self._empty_table()
                raise error from None
            try:
                return self._launch(launch.config, launch.keywords, args, kwargs)
            except _DOES_NOT_FIT:
                failed.append(launch.config)

    def picker(self) -> Picker:
        """Return the picker, after forgetting what new configs or policy files make stale."""
        configs = self.tuner.configs
        is_new = configs is not self._configs or len(configs) != self._config_count
        if self._picker and not is_new and len(written_files) == self._files_written:
            return self._picker
        self._empty_table()
        self._signatures.clear()
        self._forms.clear()
        for key, config in self._own_entries.items():
            if self._holder.cache.get(key) is config:
                del self._holder.cache[key]
        self._own_entries.clear()
        if not self._picker:
            atexit.register(self.save_call_counts)
        if not self._picker or is_new:
            self._picker = Picker(self.tuner, self._options)
        self._picker.forget_policies()
        self._configs, self._config_count = configs, len(configs)
        self._files_written = len(written_files)
        return self._picker

    def _choose(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], failed: Sequence[Any] = ()
    ) -> _Launch:
        with self.lock:
            tuner, picker, cache = self.tuner, self.picker(), self._holder.cache
            by_name = self._by_name(args)
            arguments = {**by_name, **kwargs}
            key, call = _triton_key(tuner, arguments), describe_call(tuner, arguments)
            config, own, is_policys = cache.get(key), self._own_entries.get(key), False
            if config is None or config is own:
                is_first = config is None
                allowed = self._allowed(by_name, kwargs, failed)
                was_cleared = is_first and own is not None
                pick = picker.pick(args, kwargs, call, allowed, key, again=was_cleared)
                config, is_policys = pick.config, pick.is_policys
                if not pick.is_final:
                    return _Launch(config, config.all_kwargs(), key, None, call)
                if is_first and pick.was_tuned:
                    _reset_after_tuning(tuner, {**arguments, **config.all_kwargs()})
                if is_first or failed:
                    cache[key] = self._own_entries[key] = config
            elif failed:
                raise _NoConfigLeftError
            launch = _Launch(config, config.all_kwargs(), key, cache[key], call)
            self._remember(launch, args, kwargs, picker)
            if is_policys:
                self._note_form(launch, args, kwargs)
            return launch

    def _by_name(self, args: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.tuner.arg_names, args, strict=False))

    def _allowed(
        self, by_name: dict[str, Any], kwargs: dict[str, Any], failed: Sequence[Any]
    ) -> Sequence[Any]:
        tuner = self.tuner
        tuner.nargs = by_name
        try:
            allowed: Sequence[Any] = tuner.prune_configs(kwargs)
        finally:
            tuner.nargs = None
        if failed and not (allowed := [config for config in allowed if config not in failed]):
            raise _NoConfigLeftError
        return allowed if isinstance(allowed, list) else list(allowed)

    def _remember(
        self, launch: _Launch, args: tuple[Any, ...], kwargs: dict[str, Any], picker: Picker
    ) -> None:
        if (names := (len(args), *kwargs)) not in self._signatures:
            tuner, policies = self.tuner, picker.policies()
            arguments = [*zip(tuner.arg_names, args, strict=False)]
            arguments += [("", arg) for arg in args[len(arguments) :]] + [*kwargs.items()]
            prunes = tuner.early_config_prune or tuner.perf_model
            exact = tuner.arg_names if prunes else policies.dims if policies else ()
            self._signatures[names] = _signature(tuner, arguments, exact)
        if len(self._launches) >= _MAX_LAUNCHES:
            self._empty_table()
        key = _lookup_key(names, self._signatures[names], (*args, *kwargs.values()))
        if earlier := self._launches.get(key):
            launch.count = earlier.count
        self._launches[key] = launch

    def _note_form(self, launch: _Launch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Let `_ask_policy` serve calls like this one, unless more than their form may matter."""
        tuner, values, names = self.tuner, (*args, *kwargs.values()), (len(args), *kwargs)
        passed = [*tuner.arg_names[: len(args)], *kwargs]
        prunes = tuner.early_config_prune or tuner.perf_model
        if prunes or type(tuner).prune_configs is not Autotuner.prune_configs:
            return
        if form := CallForm.of(tuner, passed, values, launch.call, launch.key):
            self._forms[names, form_of(values, self._signatures[names].keyed(values))] = form

    def _empty_table(self) -> None:
        """Forget the launches, but not how often each was made."""
        with self.lock:
            launches, self._launches = self._launches.values(), {}
            if not (launches and self._picker):
                return
            name = self._picker.kernel.name
            has_other_dims = any(launch.call.sizes[OTHER_DIMS] > 1 for launch in launches)
            for launch in launches:
                key = launch.call.problem(name, with_other_dims=has_other_dims).key
                if key in self._counts or len(self._counts) < MAX_COUNTED_PROBLEMS:
                    self._counts[key] += launch.count

    def save_call_counts(self) -> None:
        """Add this process's calls to the cache's table, as it does when it exits."""
        self._empty_table()
        if self._picker and self._counts and (gpu := device.current_gpu(self.tuner)):
            add_call_counts(journal_path(self._picker.kernel, gpu.target), self._counts)
        self._counts.clear()


class _CacheHolder:
    def __init__(self) -> None:
        self.cache: dict[tuple[Any, ...], Any] = {}


class _NoConfigLeftError(Exception):
    """Every config that may be picked has failed to launch."""


def _lookup_key(
    names: tuple[Any, ...], signature: _Signature, values: tuple[Any, ...]
) -> tuple[Any, ...]:
    keyed, exact, rounded, first_tensor = signature
    return (
        names,
        keyed(values),
        *getattr(values[first_tensor], "shape", ()),
        *[getattr(value, "dtype", None) for value in values],
        *[value if type(value) in _PLAIN_TYPES else None for value in exact(values)],
        *[(value - 1).bit_length() if type(value) is int else None for value in rounded(values)],
    )


def _signature(
    tuner: Any, arguments: Sequence[tuple[str, Any]], exact_names: Collection[str]
) -> _Signature:
    keyed, exact, rounded, tensors = (list[int]() for _ in range(4))
    for position, (name, value) in enumerate(arguments):
        if name in tuner.keys:
            keyed.append(position)
        elif hasattr(value, "shape"):
            tensors.append(position)
        elif name in tuner.arg_names and may_be_size(name):
            (exact if name in exact_names else rounded).append(position)
    return _Signature(getter(keyed), getter(exact), getter(rounded), min(tensors, default=0))


def _triton_key(tuner: Any, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the key under which Triton would keep this call's config in `cache`."""
    dtypes = [
        _dtype_text(value.dtype)
        for name, value in arguments.items()
        if hasattr(value, "dtype") and name in tuner.arg_names
    ]
    return (*[arguments[n] for n in tuner.keys if n in arguments and n in tuner.arg_names], *dtypes)


@cache
def _dtype_text(dtype: object) -> str:
    return str(dtype)


def _reset_after_tuning(tuner: Any, arguments: Mapping[str, Any]) -> None:
    """Do as Triton does once it has tuned a key, since some callers rely on the zeros."""
    from tilewright.tuning.trials import zero_tensors

    if tuner.user_defined_pre_hook:
        tuner.pre_hook(arguments, reset_only=True)
    else:
        zero_tensors(tuner, arguments)
