"""The families of kind `program`: users' benchmark programs, run once for each instance."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.core.dtypes import default_out_dtype, element_bytes
from tilewright.core.families import Family
from tilewright.core.files import stable_hash
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.core.targets import Target, target_of_device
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
from tilewright.gpu_runner.programs.versions import program_version
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import Outcome, TimingUpdate


class ProgramProvider(FamilyProvider):
    """Builds and runs a user's program, which checks and times itself."""

    def __init__(self, settings: FamilySettings) -> None:
        super().__init__(settings)
        self._description = ProgramDescription(settings)
        self.backends = self._description.backends

    @cached_property
    def family(self) -> Family:
        description = self._description
        return Family(
            self.settings.name,
            description.op,
            self.backends,
            description.axes,
            supports_variant=self._supports_variant,
            is_legal_config=self._is_legal_config,
            supports_problem=self._supports_problem,
            user_defined=True,
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the table without `folder`, which may differ from host to host."""
        table = self._description.settings.table
        return stable_hash({key: value for key, value in table.items() if key != "folder"})

    def version(self, backend: str) -> str:
        return self._version

    def jobs(self, instances: Sequence[Instance], target: Target) -> list[ProgramBuild]:
        description = self._description
        if not description.build:
            return []
        command, folder = tuple(description.build), description.folder
        configs = dict.fromkeys(
            self._config_build(instance, target.arch)
            for instance in instances
            if not self.family.rejection_reason(instance.problem, instance.config, target)
        )
        build_dir = self._build_dir(target.arch)
        return [
            ProgramBuild(build_dir, (config,), command, folder, target.arch, description.spellings)
            for config in configs
        ]

    def _config_build(self, instance: Instance, arch: str) -> ConfigBuild:
        description, values = self._description, self._placeholder_values(instance, arch)
        program = commands.locate(self._fill(description.program, values), description.folder)
        build_values = self._build_values(instance)
        return ConfigBuild(values["name"], build_values, program, self._has_program_per_config)

    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        """Run the program. Instances with the same command share a run, as in ckProfiler."""
        description = self._description
        target = target_of_device(backend.device.name, backend.device.arch, backend.device.cu_count)
        templates = description.program, *description.arguments
        outputs: dict[tuple[str, ...], commands.ProgramOutput] = {}
        for position, instance in enumerate(instances):
            yield TimingUpdate(position)
            if reason := self.family.rejection_reason(instance.problem, instance.config, target):
                yield TimingUpdate(position, Outcome.failure(Status.UNSUPPORTED, reason))
                continue
            values = self._placeholder_values(instance, target.arch)
            command = tuple(self._fill(template, values) for template in templates)
            try:
                if command not in outputs:
                    outputs[command] = commands.run(command, description.folder)
                outcome = description.format.outcome(outputs[command], instance)
            except OSError as error:
                cause = commands.why_not_started(error)
                if not self._has_program_per_config:
                    raise description.settings.error(cause, "program") from error
                outcome = Outcome.failure(Status.CRASHED, cause)
            yield TimingUpdate(position, outcome)

    @cached_property
    def _version(self) -> str:
        return program_version(self._description)

    @cached_property
    def _has_program_per_config(self) -> bool:
        config_placeholders = {"name", *(axis.name for axis in self._description.axes)}
        return bool(placeholders_in([self._description.program]) & config_placeholders)

    def _fill(self, template: str, values: dict[str, Any]) -> str:
        return fill_template(template, values, self._description.spellings)

    def _build_dir(self, arch: str) -> Path:
        description = self._description
        recipe = description.folder, description.build, description.name, description.spellings
        key = stable_hash(self._version, *recipe)
        return cache_folder().absolute() / "programs" / self.settings.name / f"{arch}-{key}"

    def _build_values(self, instance: Instance) -> dict[str, Any]:
        """Return the values that a build depends on: the variant and the build-time axes."""
        axes = (axis.name for axis in self._description.axes if axis.build_time)
        return variant_values(instance.problem.variant) | {a: instance.config.axes[a] for a in axes}

    def _placeholder_values(self, instance: Instance, arch: str) -> dict[str, Any]:
        values = {**problem_values(instance.problem), **instance.config.axes, "arch": arch}
        template = self._description.name
        name = self._fill(template, values) if template else self._default_name(instance)
        return values | {"name": name, "build_dir": self._build_dir(arch)}

    def _default_name(self, instance: Instance) -> str:
        """Join the build's values with `_`. Add a hash if that name is ambiguous or unsafe."""
        values = self._build_values(instance)
        name = "_".join(as_text(value) for key, value in values.items() if key != "out_dtype")
        if (
            re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII)
            and all("_" not in as_text(instance.config.axes.get(key)) for key in values)
            and values["out_dtype"] == default_out_dtype(values["dtype"])
        ):
            return name
        return f"{re.sub('[^0-9A-Za-z]+', '_', name)[:100]}_{stable_hash(values)[:8]}"

    def _supports_variant(self, variant: Variant) -> bool:
        """Return whether the variant is listed. Bias and scaling must also reach the program."""
        description, passed = self._description, self._description.passed_placeholders
        return (
            variant.dtype in description.dtypes
            and variant.out_dtype in (description.out_dtypes or [default_out_dtype(variant.dtype)])
            and variant.layout in (description.layouts or [variant.layout])
            and not (variant.bias and passed.isdisjoint({"bias", "problem"}))
            and not (variant.scaling != "none" and passed.isdisjoint({"scaling", "problem"}))
        )

    def _is_legal_config(self, config: Config, variant: Variant, target: Target) -> bool:
        return self._rules_hold(config.axes, variant, target, size_rules=False)

    def _supports_problem(self, problem: Problem, target: Target) -> bool:
        passes_batch = self._description.passed_placeholders & {"batch", "problem"}
        if isinstance(problem, Gemm) and problem.batch != 1 and not passes_batch:
            return False
        return self._rules_hold(problem.shape._asdict(), problem.variant, target, size_rules=True)

    def _rules_hold(
        self, variables: Any, variant: Variant, target: Target, size_rules: bool
    ) -> bool:
        """Evaluate the rules that use sizes if `size_rules` is set, or else the other rules."""
        if not (rules := self._description.rules):
            return True
        values = {
            **variables,
            **variant_values(variant),
            "dtype_bytes": element_bytes(variant.dtype),
            **{name: getattr(target, name) for name in ("arch", "cu_count", "shared_bytes")},
        }
        with self.settings.locating_errors("rules"):
            return all(
                r.holds(values) for r in rules if r.names.isdisjoint(SIZE_NAMES) != size_rules
            )
