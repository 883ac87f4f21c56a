"""The kind `program` of own family."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.core.dtypes import default_out_dtype, element_bytes
from tilewright.core.families import UserFamily
from tilewright.core.files import stable_hash
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.core.targets import Target, identify_target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.family_provider import FamilyProvider
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.programs import commands
from tilewright.gpu_runner.programs.builds import ConfigBuild, ProgramBuild
from tilewright.gpu_runner.programs.description import SIZE_NAMES, ProgramDescription
from tilewright.gpu_runner.programs.expressions import (
    as_text,
    fill_template,
    placeholders_in,
    problem_values,
    variant_values,
)
from tilewright.gpu_runner.programs.outputs import ProgramOutput
from tilewright.gpu_runner.programs.versions import program_version
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import Outcome, TimingUpdate


class ProgramProvider(FamilyProvider):
    def __init__(self, entry: FamilySettings) -> None:
        super().__init__(entry)
        self._described = ProgramDescription(entry)
        self.backends = self._described.backends

    @cached_property
    def family(self) -> UserFamily:
        described = self._described
        return UserFamily(
            self.entry.name,
            described.op,
            self.backends,
            described.axes,
            self._supports,
            self._allows,
            self._takes,
        )

    @cached_property
    def fingerprint(self) -> str:
        """Hosts may keep the same program in different folders."""
        table = self._described.entry.table
        return stable_hash({key: value for key, value in table.items() if key != "folder"})

    def version(self, backend: str) -> str:
        return self._version

    def jobs(self, instances: Sequence[Instance], target: Target) -> list[ProgramBuild]:
        described = self._described
        if not described.build:
            return []
        command, is_its_own = (
            tuple(described.build),
            bool(placeholders_in([described.program]) & self._ids),
        )
        wanted = []
        for instance in instances:
            if not self.family.rejection_reason(instance.problem, instance.config, target):
                values = self._values(instance, target.arch)
                program = commands.locate(self._fill(described.program, values), described.folder)
                wanted.append(
                    ConfigBuild(values["name"], self._built(instance), program, is_its_own)
                )
        build_dir = self._build_dir(target.arch)
        return [
            ProgramBuild(
                build_dir, (one,), command, described.folder, target.arch, described.spellings
            )
            for one in dict.fromkeys(wanted)
        ]

    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        """Instances with the same command share one run, as ckProfiler's kernels do."""
        described, target = (
            self._described,
            identify_target(backend.device.arch, backend.device.cu_count),
        )
        printouts: dict[tuple[str, ...], ProgramOutput] = {}
        for position, instance in enumerate(instances):
            yield TimingUpdate(position)
            if refusal := self.family.rejection_reason(instance.problem, instance.config, target):
                yield TimingUpdate(position, Outcome.failure(Status.UNSUPPORTED, refusal))
                continue
            values = self._values(instance, target.arch)
            command = tuple(
                self._fill(x, values) for x in (described.program, *described.arguments)
            )
            try:
                if command not in printouts:
                    printouts[command] = commands.run(command, described.folder)
                outcome = described.format.outcome(printouts[command], instance)
            except OSError as error:
                cause = commands.why_not_started(error)
                if not placeholders_in([described.program]) & self._ids:
                    raise described.entry.error(cause, "program") from error
                outcome = Outcome.failure(Status.CRASHED, cause)
            yield TimingUpdate(position, outcome)

    @cached_property
    def _version(self) -> str:
        return program_version(self._described)

    @cached_property
    def _ids(self) -> set[str]:
        """The placeholders that tell one config from another."""
        return {"name", *(axis.name for axis in self._described.axes)}

    def _fill(self, template: str, values: dict[str, Any]) -> str:
        return fill_template(template, values, self._described.spellings)

    def _build_dir(self, arch: str) -> Path:
        described = self._described
        recipe = described.folder, described.build, described.name, described.spellings
        key = stable_hash(self._version, *recipe)
        return cache_folder().absolute() / "programs" / self.entry.name / f"{arch}-{key}"

    def _built(self, instance: Instance) -> dict[str, Any]:
        """All that a build depends on."""
        axes = (axis.name for axis in self._described.axes if axis.build_time)
        return variant_values(instance.problem.variant) | {a: instance.config.axes[a] for a in axes}

    def _values(self, instance: Instance, arch: str) -> dict[str, Any]:
        values = {**problem_values(instance.problem), **instance.config.axes, "arch": arch}
        if self._described.name:
            name = self._fill(self._described.name, values)
        else:
            built = self._built(instance)
            name = "_".join(as_text(value) for key, value in built.items() if key != "out_dtype")
            is_plain = re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII) and all(
                "_" not in as_text(instance.config.axes.get(key)) for key in built
            )
            if not is_plain or built["out_dtype"] != default_out_dtype(built["dtype"]):
                name = f"{re.sub('[^0-9A-Za-z]+', '_', name)[:100]}_{stable_hash(built)[:8]}"
        return values | {"name": name, "build_dir": self._build_dir(arch)}

    def _supports(self, variant: Variant) -> bool:
        """What the program is never told of must be the plain case."""
        described = self._described
        told = {"bias", "scaling"} if "problem" in described.told else described.told
        return (
            variant.dtype in described.dtypes
            and variant.out_dtype in (described.out_dtypes or [default_out_dtype(variant.dtype)])
            and variant.layout in (described.layouts or [variant.layout])
            and ("bias" in told or not variant.bias)
            and ("scaling" in told or variant.scaling == "none")
        )

    def _allows(self, config: Config, variant: Variant, target: Target) -> bool:
        return self._holds(config.axes, variant, target, of_sizes=False)

    def _takes(self, problem: Problem, target: Target) -> bool:
        is_told = self._described.told & {"batch", "problem"}
        if isinstance(problem, Gemm) and problem.batch != 1 and not is_told:
            return False
        return self._holds(problem.shape._asdict(), problem.variant, target, of_sizes=True)

    def _holds(self, given: Any, variant: Variant, target: Target, of_sizes: bool) -> bool:
        if not (rules := self._described.rules):
            return True
        values = {
            **given,
            **variant_values(variant),
            "dtype_bytes": element_bytes(variant.dtype),
            **{name: getattr(target, name) for name in ("arch", "cu_count", "shared_bytes")},
        }
        with self._described.reading("rules"):
            return all(r.holds(values) for r in rules if r.names.isdisjoint(SIZE_NAMES) != of_sizes)
