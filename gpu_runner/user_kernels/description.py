"""Loads and checks a description file: the Python file that says how to run a user's kernel."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.core.dtypes import default_out_dtype, parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import parse_axes
from tilewright.core.instances import AxisValue, Config, Instance
from tilewright.core.ops import OPS, parse_op
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm, parse_layout
from tilewright.core.targets import Target
from tilewright.gpu_runner.user_kernels.recording import DeviceTensor, LaunchRecording
from tilewright.gpu_runner.user_kernels.script import MANUAL_PAGE, UserScript

_REQUIRED_NAMES = ("PROBLEMS", "AXES", "TOLERANCE", "inputs", "output", "reference", "launch")
_OPTIONAL_NAMES = ("RUN_TIME_AXES", "supports", "legal")
_RESERVED_INPUT_NAMES = ("problem", "config", "target", "out", "empty", "source", "indices")
_NO_SIZES_HINT = (
    "A policy picks for sizes that were never timed, so a legal config must suit every size. "
    "Mask the edges in the kernel, or refuse sizes in supports(problem)."
)
_OUTPUT_SLOT = "c"
_PROBLEMS_DEFAULTS = {"out_dtype": [], "scaling": "none", "bias": False, "batched": False}
_PROBLEMS_EXAMPLE = '{"op": "gemm", "dtype": ["fp16", "bf16"], "layout": "rcr"}'


@dataclass(frozen=True)
class SupportedProblems:
    """A description's `PROBLEMS`. Bias, scaling and batches are off unless it lists them."""

    op: str
    allowed: Mapping[str, set[Any]]

    @classmethod
    def parse(cls, declared: object) -> Self:
        if not isinstance(declared, Mapping) or not {"op", "dtype", "layout"} <= declared.keys():
            raise TilewrightError(
                f"Give the op, the dtype and the layout, as in {_PROBLEMS_EXAMPLE}"
            )
        op = parse_op(str(declared["op"]))
        parsers: dict[str, Callable[[str], object]] = {
            "dtype": parse_dtype,
            "layout": parse_layout if issubclass(OPS[op], Gemm) else str.lower,
            "out_dtype": parse_dtype,
            "scaling": str.lower,
            "bias": _parse_bool,
            "batched": _parse_bool,
        }
        for name in declared.keys() - {"op", *parsers}:
            raise unknown_name_error("key", str(name), ("op", *parsers))
        allowed = {}
        for name, parse in parsers.items():
            values = declared.get(name, _PROBLEMS_DEFAULTS.get(name))
            listed = values if isinstance(values, list | tuple | set) else [values]
            allowed[name] = {parse(str(value)) for value in listed}
        return cls(op, allowed)

    def has_variant(self, variant: Variant) -> bool:
        out_dtypes = self.allowed["out_dtype"] or {default_out_dtype(variant.dtype)}
        keys = ("dtype", "layout", "scaling", "bias")
        return variant.out_dtype in out_dtypes and all(
            getattr(variant, name) in self.allowed[name] for name in keys
        )

    def has_batch(self, problem: Problem) -> bool:
        return not isinstance(problem, Gemm) or (problem.batch > 1) in self.allowed["batched"]


def _parse_bool(text: str) -> bool:
    if text not in ("True", "False"):
        raise TilewrightError(f"bias and batched are True, False or a list of both, not {text}")
    return text == "True"


class ConfigView:
    """A config as a description's functions get it: `config.tile_m` or `config["tile_m"]`."""

    def __init__(self, config: Config) -> None:
        vars(self).update(config.axes)

    def __getitem__(self, name: str) -> AxisValue:
        value: AxisValue = getattr(self, name)
        return value

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(str(unknown_name_error("axis", name, vars(self))))

    def __repr__(self) -> str:
        return repr(vars(self))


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
            self.problems = SupportedProblems.parse(names["PROBLEMS"])
        with script.locating_errors("AXES"):
            self.axes = parse_axes(names["AXES"], names.get("RUN_TIME_AXES", ()))
        self.tolerance: float = names["TOLERANCE"]
        if not isinstance(self.tolerance, int | float) or not 0 <= self.tolerance < 1:
            cause = "It is the worst error as a share of the largest value: a number below 1"
            raise script.error("TOLERANCE", cause)
        if "legal" in names:
            script.parameters("legal", "config", "variant", "target", advice=_NO_SIZES_HINT)

    def _require_names(self) -> None:
        names = self.script.names
        if missing := [name for name in _REQUIRED_NAMES if name not in names]:
            raise TilewrightError(
                f"{self.script.path} does not define {', '.join(missing)}. See {MANUAL_PAGE}."
            )
        functions = [name for name, value in names.items() if inspect.isfunction(value)]
        for name in _OPTIONAL_NAMES:  # a misspelt optional name would otherwise be silently ignored
            similar = get_close_matches(name, functions if name.islower() else names, 1, 0.75)
            if name not in names and similar:
                raise self.script.error(similar[0], f"Tilewright looks for {name}. Rename this")

    def supports_problem(self, problem: Problem, target: Target) -> bool:
        return self.problems.has_batch(problem) and self._call_predicate(
            "supports", problem=problem, target=target
        )

    def is_legal_config(self, config: Config, variant: Variant, target: Target) -> bool:
        return self._call_predicate(
            "legal", config=ConfigView(config), variant=variant, target=target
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
        self.script.call(
            "launch",
            problem=instance.problem,
            config=ConfigView(instance.config),
            target=target,
            **inputs,
            out=recording.writable(out),
            empty=recording.empty,
            **extra_arguments,
        )

    def operands(self, problem: Problem) -> KernelOperands:
        """Return the tensors that the user's `inputs` and `output` declare for `problem`."""
        declarations = self.script.call("inputs", problem=problem)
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
        declared = self.script.call("output", problem=problem)
        with self.script.locating_errors("output"):
            out = DeviceTensor.declare(_OUTPUT_SLOT, declared)
            if out.dtype != (required := problem.variant.out_dtype):
                raise TilewrightError(
                    f"It is {out.dtype}, and that of {problem.key} is {required}. Give PROBLEMS "
                    f'"out_dtype": "{out.dtype}", or sum in empty() memory and convert'
                )
            if isinstance(problem, Gemm) and out.numel() < problem.batch * problem.m * problem.n:
                raise TilewrightError(f"{out.shape} is too small for the output of {problem.key}")
        return KernelOperands(inputs, arrays, out)
