"""Makes `torch.compile` run the policy's pick.

Torch never calls an autotuner's `run`. It does trace `early_config_prune`, and compiles only what
that returns. The function here steps out of the trace to ask the picker, with the sizes at hand.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.comptime import comptime

from tilewright.tuning import program_log, settings
from tilewright.tuning.launcher import Launcher

# Dynamo compiles a function at most 8 times. So the pick of a later graph serves all other sizes.
_MAX_GUARDED_GRAPHS = 4
_STEPS_PER_DOUBLING, _MAX_DOUBLINGS = 16, 12
_ALIGNMENT = 16

_choosers: dict[str, "_Chooser"] = {}  # traced code refers to one by its key
_trace = threading.local()  # carries values between traced code and the functions that it calls


def pruning_for_tracing(launcher: Launcher) -> Callable[..., Any] | None:
    """Return the function, or None if nothing is known, so that Inductor tunes as it would have."""
    tuner = launcher.tuner
    users_pruning, kernel = vars(tuner).get("early_config_prune"), str(len(_choosers))
    # Torch rebuilds some tuners around the function that it got from here.
    if len(tuner.configs) == 1 or getattr(users_pruning, "__module__", None) == __name__:
        return None
    with launcher.lock:
        if program_log.is_open():
            settings.warn_once(
                "torch.compile",
                f"{launcher.picker().kernel.name} is launched inside torch.compile, where it "
                "cannot be tuned. Set TORCHDYNAMO_DISABLE=1 for this run of `tilewright tune`.",
            )
        if not (launcher.picker().may_predict() or launcher.picker().forbids_timing()):
            return None
    _choosers[kernel] = _Chooser(launcher)
    # Torch goes on to keep a `perf_model`'s fraction of the list, which must come to one config.
    is_fraction = tuner.perf_model and 0 < tuner.configs_top_k < 1
    copies = "." * (math.ceil(1 / tuner.configs_top_k) if is_fraction else 1)

    # Dynamo may make an integer in a closure symbolic, so the two above are strings.
    def prune(configs: Any, named_args: Mapping[str, Any], **kwargs: Any) -> Any:
        allowed = users_pruning(configs, named_args, **kwargs) if users_pruning else configs
        if "grid" in kwargs or not allowed:  # an eager call, since torch passes no grid
            return allowed
        positions = None
        if users_pruning:
            ids = [id(config) for config in allowed]
            positions = [index for index, config in enumerate(configs) if id(config) in ids]
            if not positions:  # it made configs of its own
                return allowed
        ask = _ask_from_dynamo if torch.compiler.is_dynamo_compiling() else _ask
        pick = configs[ask(kernel, {**named_args, **kwargs}, positions)]
        return [pick for _ in copies]

    return prune


def _ask(kernel: str, arguments: Mapping[str, Any], positions: Sequence[int] | None) -> int:
    return _choosers[kernel].choose(arguments, positions)


def _ask_from_dynamo(
    kernel: str, arguments: Mapping[str, Any], positions: Sequence[int] | None
) -> int:
    """Dynamo traces this. The functions that it gives `comptime` read its local variables."""
    comptime(_start)
    for name, value in arguments.items():  # noqa: B007
        comptime(_note_argument)
    comptime(_choose)
    return int(_chosen_position())


def _start(context: Any) -> None:
    _trace.arguments = {}


def _note_argument(context: Any) -> None:
    name, value = context.get_local("name").as_python_constant(), context.get_local("value")
    try:
        found = value.as_python_constant() if value.is_python_constant() else value.as_fake()
    except (NotImplementedError, AttributeError):  # such as a descriptor
        return
    _trace.arguments[name] = found


def _choose(context: Any) -> None:
    kernel, positions = (context.get_local(n).as_python_constant() for n in ("kernel", "positions"))
    _trace.position = _ask(kernel, vars(_trace).pop("arguments"), positions)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _chosen_position() -> int:
    return int(_trace.position)


class _Chooser:
    """Picks for one kernel, from arguments whose sizes may be symbolic."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._guarded: set[tuple[int, ...]] = set()

    def choose(self, arguments: Mapping[str, Any], positions: Sequence[int] | None) -> int:
        """Return the pick's position among the configs. It is one of `positions`, if given."""
        configs = self._launcher.tuner.configs
        allowed = configs if positions is None else [configs[position] for position in positions]
        symbols = {str(size): size for size in _symbolic_sizes(arguments) if size.node.hint}
        hints = {name: int(size.node.hint) for name, size in symbols.items()}

        with self._launcher.lock:
            picker = self._launcher.picker()

            def pick_at(sizes: Mapping[str, int]) -> Any:
                concrete = {name: _concrete(value, sizes) for name, value in arguments.items()}
                return picker.predict(concrete, allowed) or allowed[0]

            pick = pick_at(hints)
            if hints and len(self._guarded) < _MAX_GUARDED_GRAPHS:
                self._guarded.add(tuple(hints.values()))
            is_guarded = tuple(hints.values()) in self._guarded
            if is_guarded and picker.policies() and not torch.compiler.is_exporting():
                for name, size in symbols.items():
                    _guard(size, lambda other, n=name: pick_at({**hints, n: other}) is pick)  # type: ignore[misc]
        return next(position for position, config in enumerate(configs) if config is pick)


def _symbolic_sizes(arguments: Mapping[str, Any]) -> Iterator[Any]:
    for value in arguments.values():
        sizes = value.shape if isinstance(value, torch.Tensor) else [value]
        yield from (size for size in sizes if isinstance(size, torch.SymInt))


def _concrete(value: Any, sizes: Mapping[str, int]) -> Any:
    """Return an argument as the picker reads it, with these values for the symbolic sizes."""
    if isinstance(value, torch.Tensor):
        shape = [_concrete(size, sizes) for size in value.shape]
        return SimpleNamespace(data_ptr=None, dtype=value.dtype, shape=shape)
    return sizes.get(str(value), 1) if isinstance(value, torch.SymInt) else value


def _guard(size: Any, has_same_pick: Callable[[int], bool]) -> None:
    """Limit the graph to the values of a symbolic size that have the same pick as its present one.

    Each comparison of `size` that Python evaluates becomes a guard.
    """
    hint = int(size.node.hint)
    rest = hint % _ALIGNMENT

    def alike(value: float) -> int:
        return int(value) // _ALIGNMENT * _ALIGNMENT + rest if hint > _ALIGNMENT else int(value)

    steps = range(1, _STEPS_PER_DOUBLING * _MAX_DOUBLINGS)
    for sign in (1, -1):
        values = [max(2, alike(hint * 2 ** (sign * s / _STEPS_PER_DOUBLING))) for s in steps]
        same = [hint, *takewhile(has_same_pick, values)]
        if len(same) <= len(values):  # the 1 keeps the size from becoming a constant
            bool(size <= same[-1] + 1 if sign > 0 else size >= same[-1])
    if hint > _ALIGNMENT and not has_same_pick(hint - rest if rest else hint + 1):
        bool(size % _ALIGNMENT == 0)
