"""A description: the names that the user's file defines, checked, and asked one at a time."""

import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilewright.core.errors import TilewrightError, unknown
from tilewright.core.families.own import read_axes
from tilewright.core.instances import AxisValue, Config, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import Target
from tilewright.gpu_runner.user_kernels.description.problems import Problems
from tilewright.gpu_runner.user_kernels.description.script import Script
from tilewright.gpu_runner.user_kernels.description.steps import Recording
from tilewright.gpu_runner.user_kernels.description.tensors import DeviceTensor

_REQUIRED = ("PROBLEMS", "AXES", "TOLERANCE", "inputs", "output", "reference", "launch")
_OPTIONAL = ("RUN_TIME_AXES", "supports", "legal")
_RESERVED = ("problem", "config", "target", "out", "empty", "source", "indices")
_NO_SIZES = (
    "A policy picks for sizes that were never timed, so a legal config must suit every size. "
    "Mask the edges in the kernel, or refuse sizes in supports(problem)."
)
_OUTPUT_SLOT = "c"


class Choices:
    """A config as a description sees it: `config.tile_m`, or `config["tile_m"]`."""

    def __init__(self, config: Config) -> None:
        vars(self).update(config.axes)

    def __getitem__(self, name: str) -> AxisValue:
        value: AxisValue = getattr(self, name)
        return value

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(str(unknown("axis", name, vars(self))))

    def __repr__(self) -> str:
        return repr(vars(self))


class Operands(NamedTuple):
    inputs: dict[str, DeviceTensor]
    arrays: dict[str, NDArray[Any]]  # those of the inputs whose values the user gave
    out: DeviceTensor


class Description:
    def __init__(self, path: Path) -> None:
        self.script = script = Script(path)
        names = script.names
        self._require_names()
        with script.blaming("PROBLEMS"):
            self.problems = Problems.read(names["PROBLEMS"])
        with script.blaming("AXES"):
            self.axes = read_axes(names["AXES"], names.get("RUN_TIME_AXES", ()))
        self.tolerance: float = names["TOLERANCE"]
        if not isinstance(self.tolerance, int | float) or not 0 <= self.tolerance < 1:
            cause = "It is the worst error as a share of the largest value: a number below 1"
            raise script.fault("TOLERANCE", cause)
        if "legal" in names:
            script.parameters("legal", "config", "variant", "target", advice=_NO_SIZES)

    def _require_names(self) -> None:
        names = self.script.names
        if missing := [name for name in _REQUIRED if name not in names]:
            raise TilewrightError(
                f"{self.script.path} does not define {', '.join(missing)}. See docs/own-kernels.md."
            )
        functions = [name for name, value in names.items() if inspect.isfunction(value)]
        for name in _OPTIONAL:  # were it misspelt, it would be passed over in silence
            alike = get_close_matches(name, functions if name.islower() else names, 1, 0.75)
            if name not in names and alike:
                raise self.script.fault(alike[0], f"Tilewright looks for {name}. Rename this")

    def takes(self, problem: Problem, target: Target) -> bool:
        return self.problems.has_batch(problem) and self._holds(
            "supports", problem=problem, target=target
        )

    def allows(self, config: Config, variant: Variant, target: Target) -> bool:
        return self._holds("legal", config=Choices(config), variant=variant, target=target)

    def _holds(self, rule: str, **offered: object) -> bool:
        if rule not in self.script.names:
            return True
        if (answer := self.script.call(rule, **offered)) is None:
            raise self.script.fault(rule, "It returned nothing. Return True or False")
        return bool(answer)

    def launch(
        self, recording: Recording, instance: Instance, target: Target, **more: object
    ) -> None:
        inputs, _, out = self.operands(instance.problem)
        self.script.call(
            "launch",
            problem=instance.problem,
            config=Choices(instance.config),
            target=target,
            **inputs,
            out=recording.writable(out),
            empty=recording.empty,
            **more,
        )

    def operands(self, problem: Problem) -> Operands:
        given = self.script.call("inputs", problem=problem)
        with self.script.blaming("inputs"):
            if not isinstance(given, Mapping):
                raise TilewrightError('Return each by its name, as {"a": ("fp16", (m, k))}')
            for name in given.keys() & _RESERVED:
                raise TilewrightError(f"An input cannot be called {name}")
            arrays = {name: each for name, each in given.items() if isinstance(each, np.ndarray)}
            # Slots go by position, so that users' families share a few pools of memory.
            inputs = {
                name: DeviceTensor.holding(f"array {position}", each)
                if name in arrays
                else DeviceTensor.declare(f"input {position}", each)
                for position, (name, each) in enumerate(given.items())
            }
        declared = self.script.call("output", problem=problem)
        with self.script.blaming("output"):
            out = DeviceTensor.declare(_OUTPUT_SLOT, declared)
            if out.dtype != (stated := problem.variant.out_dtype):
                raise TilewrightError(
                    f"It is {out.dtype}, and that of {problem.key} is {stated}. Give PROBLEMS "
                    f'"out_dtype": "{out.dtype}", or sum in empty() memory and convert'
                )
            if isinstance(problem, Gemm) and out.numel() < problem.batch * problem.m * problem.n:
                raise TilewrightError(f"{out.shape} is too small for the output of {problem.key}")
        return Operands(inputs, arrays, out)
