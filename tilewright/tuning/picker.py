"""Chooses the config for a call that an autotuned kernel has not met: by policy, cache or trial."""

import math
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from triton import knobs

from tilewright.core.files import stable_hash
from tilewright.core.instances import Config
from tilewright.gpu_runner.autotuned.calls import KernelCall, describe_call, kernel_identity
from tilewright.gpu_runner.autotuned.configs import config_table
from tilewright.gpu_runner.kernel import Skipped
from tilewright.tuning import device, program_log, settings
from tilewright.tuning.policy_lookup import KernelPolicies, PolicyMatch, find_policies
from tilewright.tuning.settings import TimingMode

if TYPE_CHECKING:
    from tilewright.tuning.online import Choice, OnlineTuner, Request

_POLICY_GUESSES = 4
_TRIAL_LOCK = threading.RLock()  # two threads' trials would disturb each other's times


class Options(NamedTuple):
    """The arguments of `autotune` that Triton's lacks."""

    policy: Path | None = None
    timing: TimingMode = TimingMode.AUTO
    check_outputs: bool = True


class Pick(NamedTuple):
    config: Any  # a `triton.Config`
    is_final: bool = True  # if not, the next such call asks again
    was_tuned: bool = False  # whether trials ran
    is_policys: bool = False


class Picker:
    """Chooses among one list of a kernel's configs. Its caller holds the kernel's lock."""

    def __init__(self, tuner: Any, options: Options) -> None:
        self._tuner, self._options = tuner, options
        self.kernel = kernel_identity(tuner)
        self._configs = config_table(tuner.configs)
        self._by_id = {id(own): config for config, own in self._configs.items()}
        self._tuned_names = {name for config in tuner.configs for name in config.kwargs}
        self._policies: dict[object, KernelPolicies | None] = {}  # both by the device's target
        self._online: dict[object, OnlineTuner] = {}

    def forget_policies(self) -> None:
        self._policies.clear()

    def policies(self) -> KernelPolicies | None:
        gpu = device.current_gpu(self._tuner)
        if (target := gpu and gpu.target) not in self._policies:
            self._policies[target] = find_policies(self.kernel, target, self._options.policy)
        return self._policies[target]

    def pick(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        call: KernelCall,
        allowed: Sequence[Any],
        key: tuple[Any, ...],
        *,
        again: bool = False,
    ) -> Pick:
        """Choose one of the `allowed` Triton configs. With `again`, the cache's winner won't do."""
        if conflicts := self._tuned_names.intersection(kwargs):
            _refuse_conflicts(conflicts, allowed)
        if len(allowed) == 1:
            return Pick(allowed[0])
        mode, policies = settings.timing_mode(self._options.timing), self.policies()
        match = policies.match(call) if policies else None
        if (
            match
            and match.is_trusted
            and mode is not TimingMode.ALWAYS
            and not program_log.is_open()
        ):
            return Pick(self._policy_pick(match, allowed), is_policys=True)
        request, online = self._request(args, kwargs, call, allowed, match), self._online_tuner()
        again = again or (mode is TimingMode.ALWAYS and online.is_new_to_process(request))
        is_possible = not (kwargs.get("warmup") or device.is_capturing() or _is_empty(args))
        may_time = is_possible and mode is not TimingMode.NEVER
        choice = None if again and may_time else online.recall(request)
        if not choice and may_time:
            choice = self._tune(request, key, again=again)
        elif choice and online.is_new_to_process(request):
            self._announce(request, choice, key, None)
        config = choice.config if choice else self._guess(request, mode)
        is_final = bool(choice) or is_possible
        if settings.is_on(settings.SYNC_RANKS):
            config = self._same_as_other_ranks(request, config, is_final)
        if choice:
            online.note_met(request)
            program_log.report(online.history, request.problem, choice.timings)
        triton_config = request.allowed[config] if config else allowed[0]
        return Pick(triton_config, is_final, was_tuned=bool(choice and choice.was_tuned))

    def trusted_pick(self, call: KernelCall) -> Any | None:
        """Return the policy's pick among all configs, if it is current and knows such sizes."""
        match = policies.match(call) if (policies := self.policies()) else None
        return self._policy_pick(match, self._tuner.configs) if match and match.is_trusted else None

    def predict(self, arguments: Mapping[str, Any], allowed: Sequence[Any]) -> Any | None:
        """Return the config that a policy or the cache suggests, if any does. Nothing is timed."""
        call, policies = describe_call(self._tuner, arguments), self.policies()
        match = policies.match(call) if policies else None
        if match and match.is_trusted:
            return self._policy_pick(match, allowed)
        request, online = self._request((), {}, call, allowed, match), self._online_tuner()
        choice = online.recall(request)
        config = choice.config if choice else online.guess(request)
        return config and request.allowed[config]

    def may_predict(self) -> bool:
        history = None if self.policies() else self._online_tuner().history
        if history:
            history.refresh()
        return not history or bool(history.timings)

    def forbids_timing(self) -> bool:
        return settings.timing_mode(self._options.timing) is TimingMode.NEVER

    def _policy_pick(self, match: PolicyMatch, allowed: Sequence[Any]) -> Any:
        pick = self._configs.get(match.policy.pick(match.sizes))
        if pick is not None and (allowed is self._tuner.configs or id(pick) in map(id, allowed)):
            return pick
        table = self._table(allowed)
        return table[match.policy.pick_among(match.sizes, table)]

    def _table(self, allowed: Sequence[Any]) -> Mapping[Config, Any]:
        """Return the allowed configs by their axes. Pruning may have made new ones."""
        if allowed is self._tuner.configs:
            return self._configs
        table = {self._by_id[id(own)]: own for own in allowed if id(own) in self._by_id}
        return table if len(table) == len(allowed) else config_table(allowed)

    def _online_tuner(self) -> "OnlineTuner":
        from tilewright.tuning.online import OnlineTuner  # a policy needs none of what it loads

        gpu = device.current_gpu(self._tuner)
        if (target := gpu and gpu.target) not in self._online:
            checks = settings.is_on(settings.CHECK_OUTPUTS, self._options.check_outputs)
            self._online[target] = OnlineTuner(self._tuner, self.kernel, gpu, checks)
        return self._online[target]

    def _request(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        call: KernelCall,
        allowed: Sequence[Any],
        match: PolicyMatch | None,
    ) -> "Request":
        from tilewright.tuning.online import Request

        table = self._table(allowed)
        guesses = match.policy.rank_among(match.sizes, table, _POLICY_GUESSES) if match else []
        problem = call.problem(self.kernel.name, with_other_dims=True)
        return Request(args, kwargs, problem, table, guesses)

    def _tune(self, request: "Request", key: tuple[Any, ...], *, again: bool) -> "Choice | None":
        started = time.monotonic()
        try:
            with _TRIAL_LOCK:
                choice = self._online_tuner().tune(request, again=again)
        except Skipped as error:
            settings.warn_once(
                (self.kernel.name, "memory"),
                f"{self.kernel.name} is not tuned for {request.problem.dims}, since its tensors "
                f"cannot be copied for the trials: {error}.",
            )
            return None
        seconds = time.monotonic() - started if choice.was_tuned else None
        self._announce(request, choice, key, seconds)
        return choice

    def _guess(self, request: "Request", mode: TimingMode) -> Config | None:
        config = self._online_tuner().guess(request)
        if config is None and mode is TimingMode.NEVER:
            settings.warn_once(
                (self.kernel.name, "untuned"),
                f"{self.kernel.name} has no policy, and timing is forbidden, so its first config "
                "is used. Run `tilewright tune` to write a policy file.",
            )
        return config

    def _same_as_other_ranks(
        self, request: "Request", own: Config | None, is_final: bool
    ) -> Config:
        options = {option.key: option for option in request.allowed}
        bucket = self._online_tuner().bucket(request.problem)
        topic = stable_hash(
            self.kernel.name, self.kernel.version, bucket, is_final, sorted(options)
        )
        return options[device.agree_with_ranks(topic, own.key if own else next(iter(options)))]

    def _announce(
        self, request: "Request", choice: "Choice", key: tuple[Any, ...], seconds: float | None
    ) -> None:
        """Set Triton's attributes, and tell its listener. `seconds` is None for a cached choice."""
        tuner, table = self._tuner, request.allowed
        best = table[choice.config or next(iter(table))]
        times_ms = {c: choice.times_us[c] / 1e3 for c in table if c in choice.times_us}
        tuner.configs_timings = {table[config]: [ms] * 3 for config, ms in times_ms.items()}
        if seconds is not None:
            tuner.bench_time = seconds
            if knobs.autotuning.print:
                timed = sum(ms < math.inf for ms in times_ms.values())
                print(  # as Triton's setting asks
                    f"Triton autotuning for function {tuner.base_fn.__name__},\nwith key as {key},"
                    f"\nfinished after {seconds:.2f}s, timing {timed} of {len(table)} configs,"
                    f"\nbest config selected: {best};"
                )
        if listener := getattr(knobs.autotuning, "listener", None):
            listener(
                fn=device.inner_layers(tuner)[-1],
                key=key,
                best_config=best,
                configs_timings=tuner.configs_timings,
                duration=seconds,
                cache_hit=seconds is None,
            )


def _refuse_conflicts(names: Collection[str], allowed: Sequence[Any]) -> None:
    if conflicts := sorted(n for n in names if any(n in config.kwargs for config in allowed)):
        raise ValueError(
            f"Conflicting meta-parameters: {', '.join(conflicts)}. The configs set them, so leave "
            "them out of the call."
        )


def _is_empty(args: Sequence[Any]) -> bool:
    """Return whether every tensor is empty, so that there is nothing to time."""
    counts = [arg.numel() for arg in args if hasattr(arg, "numel")]
    return bool(counts) and not any(counts)
