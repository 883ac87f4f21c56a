"""Loads and checks a description file: the Python file that says how to run a user's kernel."""

import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import Axis, axes_of, parse_axes, parse_configs
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import Target
from tilewright.gpu_runner.declared_problems import checked_count
from tilewright.gpu_runner.user_kernels.problems import SupportedProblems
from tilewright.gpu_runner.user_kernels.recording import DeviceTensor, LaunchRecording
from tilewright.gpu_runner.user_kernels.script import MANUAL_PAGE, UserScript

_REQUIRED_NAMES = ("PROBLEMS", "AXES", "TOLERANCE", "inputs", "output", "reference", "launch")
_OPTIONAL_NAMES = ("RUN_TIME_AXES", "supports", "legal", "list_configs")
_IN_PLACE_OF_AXES = ("CONFIGS", "list_configs")
_RESERVED_INPUT_NAMES = ("problem", "config", "target", "out", "empty", "source", "indices")
_NO_SIZES_HINT = (
    "A policy picks for sizes that were never timed, so a legal config must suit every size. "
    "Mask the edges in the kernel, or refuse sizes in supports(problem)."
)
_OUTPUT_SLOT = "c"


class NamedValues:
    """A config, or a problem of a user's op, as a description gets it: `x.name` or `x["name"]`."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self.__kind, self.__values = kind, values

    def __getitem__(self, name: str) -> Any:
        if name not in self.__values:
            raise AttributeError(str(unknown_name_error(self.__kind, name, self.__values)))
        return self.__values[name]

    def __getattr__(self, name: str) -> Any:
        if name == "keys" and name not in self.__values:  # so that `**config` works
            return self.__values.keys
        return self[name]

    def __repr__(self) -> str:
        return repr(self.__values)


class KernelOperands(NamedTuple):
    inputs: dict[str, DeviceTensor]
    arrays: dict[str, NDArray[Any]]  # the inputs that the user gave as NumPy arrays
    out: DeviceTensor


class KernelDescription:
    """A loaded description file. Its methods call the user's functions and check the results."""

    def __init__(self, path: Path) -> None:
        self.script = script = UserScript(path)
        names = script.names
        self._require_names()
        with script.locating_errors("PROBLEMS"):
            self.problems = SupportedProblems(names["PROBLEMS"])
        self.dims = self.problems.named.dims if self.problems.named else None
        self.run_time_axes = names.get("RUN_TIME_AXES", ())
        self.axes, self.configs = self._parse_axes()
        self.tolerance: float = names["TOLERANCE"]
        if not isinstance(self.tolerance, int | float) or not 0 <= self.tolerance < 1:
            cause = "It is the worst error as a share of the largest value: a number below 1"
            raise script.error("TOLERANCE", cause)
        if "legal" in names:
            script.parameters("legal", "config", "variant", "target", advice=_NO_SIZES_HINT)

    def _parse_axes(self) -> tuple[tuple[Axis, ...], tuple[Config, ...]]:
        """Return the axes, and any list of configs. If there is AXES, CONFIGS is not read."""
        names = self.script.names
        if "AXES" in names:
            with self.script.locating_errors("AXES"):
                return parse_axes(names["AXES"], self.run_time_axes, self.dims), ()
        if "list_configs" in names:
            return (), ()
        with self.script.locating_errors("CONFIGS"):
            configs = self._parse_configs(names["CONFIGS"])
            return axes_of(configs, self.run_time_axes), configs

    def _parse_configs(self, entries: object) -> tuple[Config, ...]:
        """Check a list of dicts or of `triton.Config`."""
        if isinstance(entries, list | tuple):
            entries = list(map(_as_keywords, entries))
        return parse_configs(entries, self.dims)

    def _require_names(self) -> None:
        names = self.script.names
        defined = {*names, *(["AXES"] if names.keys() & _IN_PLACE_OF_AXES else [])}
        if missing := [name for name in _REQUIRED_NAMES if name not in defined]:
            raise TilewrightError(
                f"{self.script.path} does not define {', '.join(missing)}. See {MANUAL_PAGE}."
            )
        functions = [name for name, value in names.items() if inspect.isfunction(value)]
        for name in _OPTIONAL_NAMES:  # a misspelt optional name would otherwise be silently ignored
            similar = get_close_matches(name, functions if name.islower() else names, 1, 0.75)
            if name not in names and similar:
                raise self.script.error(similar[0], f"Tilewright looks for {name}. Rename this")

    def call(self, name: str, problem: Problem, **available: object) -> Any:
        """Call one of the user's functions that may take `problem`."""
        return self.script.call(name, problem=self._view(problem), **available)

    def _view(self, problem: Problem) -> object:
        if named := self.problems.named:
            return NamedValues("size or tag", problem.dims | named.tag_values(problem.variant))
        return problem

    def list_configs(self, problem: Problem, target: Target) -> tuple[Config, ...]:
        entries = self.call("list_configs", problem, target=target)
        with self.script.locating_errors("list_configs"):
            return () if entries in ([], ()) else self._parse_configs(entries)

    def count(self, name: str, problem: Problem) -> float:
        """Return a problem's `flops` or `bytes_moved`. A built-in op knows its own."""
        if not self.problems.named or name not in self.script.names:
            return float(getattr(problem, name))
        with self.script.locating_errors(name):
            return checked_count(self.call(name, problem), problem)

    def supports_problem(self, problem: Problem, target: Target) -> bool:
        return self.problems.has_batch(problem) and self._call_predicate(
            "supports", problem=self._view(problem), target=target
        )

    def is_legal_config(self, config: Config, variant: Variant, target: Target) -> bool:
        named = self.problems.named
        return self._call_predicate(
            "legal",
            config=NamedValues("axis", config.axes),
            variant=NamedValues("tag", named.tag_values(variant)) if named else variant,
            target=target,
        )

    def _call_predicate(self, name: str, **available: object) -> bool:
        """Return the answer of an optional function, or True if the file does not define it."""
        if name not in self.script.names:
            return True
        if (answer := self.script.call(name, **available)) is None:
            raise self.script.error(name, "It returned nothing. Return True or False")
        return bool(answer)

    def launch(
        self,
        recording: LaunchRecording,
        instance: Instance,
        target: Target,
        **extra_arguments: object,
    ) -> None:
        """Call the user's `launch`, with tensors that record into `recording`."""
        inputs, _, out = self.operands(instance.problem)
        self.call(
            "launch",
            instance.problem,
            config=NamedValues("axis", instance.config.axes),
            target=target,
            **inputs,
            out=recording.writable(out),
            empty=recording.empty,
            **extra_arguments,
        )

    def operands(self, problem: Problem) -> KernelOperands:
        """Return the tensors that the user's `inputs` and `output` declare for `problem`."""
        declarations = self.call("inputs", problem)
        with self.script.locating_errors("inputs"):
            if not isinstance(declarations, Mapping):
                raise TilewrightError('Return each by its name, as {"a": ("fp16", (m, k))}')
            for name in declarations.keys() & _RESERVED_INPUT_NAMES:
                raise TilewrightError(f"An input cannot be called {name}")
            arrays = {
                name: value for name, value in declarations.items() if isinstance(value, np.ndarray)
            }
            # Slots are named by position, so that all users' families share a few memory pools.
            inputs = {
                name: DeviceTensor.from_array(f"array {position}", value)
                if name in arrays
                else DeviceTensor.declare(f"input {position}", value)
                for position, (name, value) in enumerate(declarations.items())
            }
        declared = self.call("output", problem)
        with self.script.locating_errors("output"):
            out = DeviceTensor.declare(_OUTPUT_SLOT, declared)
            if (required := problem.variant.out_dtype) and out.dtype != required:
                raise TilewrightError(
                    f"It is {out.dtype}, and that of {problem.key} is {required}. Give PROBLEMS "
                    f'"out_dtype": "{out.dtype}", or sum in empty() memory and convert'
                )
            if isinstance(problem, Gemm) and out.numel() < problem.batch * problem.m * problem.n:
                raise TilewrightError(f"{out.shape} is too small for the output of {problem.key}")
        return KernelOperands(inputs, arrays, out)


def _as_keywords(entry: Any) -> Any:
    """Return what a `triton.Config` adds to a launch, and any other entry as it is."""
    if not hasattr(entry, "all_kwargs"):
        return entry
    return dict(item for item in entry.all_kwargs().items() if item != ("num_ctas", 1))
