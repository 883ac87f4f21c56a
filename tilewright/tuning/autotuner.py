"""`tilewright.autotune`, which takes the place of `triton.autotune`."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from triton.runtime import autotuner as triton_autotuner

from tilewright.tuning.launcher import Launcher
from tilewright.tuning.picker import Options
from tilewright.tuning.settings import parse_timing_mode

_LAUNCHER = "_tilewright_launcher"
_CREATION_LOCK = threading.Lock()


def launcher_of(tuner: Any) -> Launcher:
    """Return a kernel's launcher. It is made at first use, since `patch` adopts old kernels too."""
    state = vars(tuner)
    launcher: Launcher | None = state.get(_LAUNCHER)
    if launcher is None or launcher.tuner is not tuner:  # a copy of a kernel gets its own
        with _CREATION_LOCK:
            if (launcher := state.get(_LAUNCHER)) is None or launcher.tuner is not tuner:
                options = state.get("_tilewright_options", Options())
                launcher = state[_LAUNCHER] = Launcher(tuner, options)
    return launcher


def run(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Choose a config and launch it. Return the compiled kernel, as Triton does."""
    if torch.compiler.is_dynamo_compiling():  # after a graph break, it tries the frames inside
        return torch.compiler.disable(_run_eagerly)(self, args, kwargs)
    return launcher_of(self).run(args, kwargs)


def _run_eagerly(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return launcher_of(tuner).run(args, kwargs)


def _get_best_config(self: Any) -> Any:
    launcher = launcher_of(self)
    config = getattr(launcher.this_thread, "config", None) or vars(self).get("best_config")
    if config is None:
        raise AttributeError("best_config is set by the kernel's first launch")
    return config


def _set_best_config(self: Any, config: Any) -> None:
    launcher_of(self).this_thread.config = vars(self)["best_config"] = config


def _get_pruning(self: Any) -> Any:
    """Return the user's `early_config_prune`, or one that leaves `torch.compile` only our pick."""
    state = vars(self)
    is_built = "base_fn" in state  # Triton's constructor reads this attribute too
    if is_built and not state.get("_tilewright_tracing") and is_tracing():
        from tilewright.tuning.tracing import pruning_for_tracing

        state["_tilewright_tracing"] = pruning_for_tracing(launcher_of(self))
    return state.get("_tilewright_tracing") or state.get("early_config_prune")


def _set_pruning(self: Any, function: Any) -> None:
    vars(self).update(early_config_prune=function, _tilewright_tracing=None)


def is_tracing() -> bool:
    return torch._guards.TracingContext.try_get() is not None or torch.compiler.is_exporting()


# What makes an Autotuner ours. `patch` puts the same on Triton's class.
OVERRIDES: dict[str, Any] = {
    "run": run,
    "best_config": property(_get_best_config, _set_best_config, doc="This thread's last pick."),
    "early_config_prune": property(_get_pruning, _set_pruning),
}


class Autotuner(triton_autotuner.Autotuner):  # type: ignore[misc]
    """Triton's `Autotuner` with Tilewright's choice of config. Tools recognise it by its base."""

    run = OVERRIDES["run"]
    best_config = OVERRIDES["best_config"]
    early_config_prune = OVERRIDES["early_config_prune"]


def autotune(
    configs: Sequence[Any],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    policy: str | os.PathLike[str] | None = None,
    timing: str = "auto",
    check_outputs: bool = True,
) -> Callable[[Any], Autotuner]:
    """Decorate a `triton.jit` kernel so that each launch gets the best of `configs`.

    The parameters up to `cache_results` are those of `triton.autotune`, though results are always
    cached. `policy` names a policy file, relative to the kernel's own file. `timing` is `auto`,
    `never` or `always`, and `$TILEWRIGHT_TIMING` overrides it. Turn `check_outputs` off for a
    kernel whose configs give different answers on purpose.
    """
    mode = parse_timing_mode(timing, "timing")

    def decorator(fn: Any) -> Autotuner:
        tuner = Autotuner(
            fn,
            fn.arg_names,
            configs,
            key,
            reset_to_zero,
            restore_value,
            pre_hook=pre_hook,
            post_hook=post_hook,
            prune_configs_by=prune_configs_by,
            warmup=warmup,
            rep=rep,
            use_cuda_graph=use_cuda_graph,
            do_bench=do_bench,
            cache_results=cache_results,
        )
        folder = Path(tuner.base_fn.__code__.co_filename).absolute().parent
        path = folder / Path(policy).expanduser() if policy else None
        tuner._tilewright_options = Options(path, mode, check_outputs)
        return tuner

    return decorator
