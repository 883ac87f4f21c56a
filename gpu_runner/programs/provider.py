"""The families of kind `program`: users' benchmark programs, run once for each instance."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.core.dtypes import default_out_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family, grid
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
from tilewright.gpu_runner.programs.description import ProgramDescription
from tilewright.gpu_runner.programs.expressions import (
    Expression,
    NamedValues,
    as_text,
    fill_template,
)
from tilewright.gpu_runner.programs.outputs import json_objects
from tilewright.gpu_runner.programs.versions import program_version
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import Outcome, TimingUpdate


class ProgramProvider(FamilyProvider):
    """Builds and runs a user's program, which checks and times itself."""

    def __init__(self, settings: FamilySettings) -> None:
        super().__init__(settings)
        self._description = ProgramDescription(settings)
        self._problems = self._description.problems
        self.backends = self._description.backends

    @cached_property
    def family(self) -> Family:
        description, problems = self._description, self._problems
        has_lists = description.list_configs or description.worth_timing
        return Family(
            self.settings.name,
            problems.op,
            self.backends,
            () if description.list_configs else description.axes,
            supports_variant=self._supports_variant,
            is_legal_config=self._is_legal_config,
            supports_problem=self._supports_problem,
            dry_run=self._dry_run,
            user_defined=True,
            dims=problems.named_dims or (),
            tags=problems.named.tag_texts if problems.named else {},
            listed=description.configs,
            list_configs=self._list_configs if has_lists else None,
            flops=problems.flops,
            bytes_moved=problems.bytes_moved,
            suite=problems.suite,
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

    def _dry_run(self, instance: Instance, target: Target) -> None:
        self._problems.flops(instance.problem)
        self._problems.bytes_moved(instance.problem)

    def _list_configs(self, problem: Problem, target: Target) -> list[Config]:
        """Return the configs that are worth timing for one problem."""
        description = self._description
        configs = description.configs or self._unlisted_configs(problem, target)
        rules, variant = description.worth_timing, problem.variant
        return [
            config
            for config in configs
            if self._hold("worth_timing", rules, {**problem.dims, **config.axes}, variant, target)
        ]

    def _unlisted_configs(self, problem: Problem, target: Target) -> Sequence[Config]:
        """Return those that the `list_configs` command prints, or else the grid of the axes."""
        description = self._description
        if not description.list_configs:
            return self._grid
        values = self._problems.values(problem) | {"arch": target.arch}
        command = [self._fill(template, values) for template in description.list_configs]
        with self.settings.locating_errors("list_configs"):
            text = "\n".join(commands.answer(command, description.folder))
            if entries := list(json_objects(text)):
                return description.parse_configs(entries, [a.name for a in description.axes])
            if text != "[]":
                raise TilewrightError(f"It must print a JSON object for each config: {text:.100}")
        return ()

    @cached_property
    def _grid(self) -> list[Config]:
        return grid(self._description.axes)

    @cached_property
    def _version(self) -> str:
        return program_version(self._description)

    @cached_property
    def _has_program_per_config(self) -> bool:
        description = self._description
        config_placeholders = {"name", *(axis.name for axis in description.axes)}
        return bool(description.placeholders(description.program) & config_placeholders)

    def _fill(self, template: str, values: dict[str, Any]) -> str:
        return fill_template(template, values, self._description.spellings)

    def _build_dir(self, arch: str) -> Path:
        description = self._description
        recipe = description.folder, description.build, description.name, description.spellings
        key = stable_hash(self._version, *recipe)
        return cache_folder().absolute() / "programs" / self.settings.name / f"{arch}-{key}"

    def _build_values(self, instance: Instance) -> dict[str, Any]:
        """Return the values that a build depends on: the tags, and build-time sizes and axes."""
        description, problem = self._description, instance.problem
        return {
            **self._problems.tag_values(problem.variant),
            **{name: problem.dims[name] for name in description.build_dims},
            **{a.name: instance.config.axes[a.name] for a in description.axes if a.build_time},
        }

    def _placeholder_values(self, instance: Instance, arch: str) -> dict[str, Any]:
        values = {**self._problems.values(instance.problem), **instance.config.axes, "arch": arch}
        template = self._description.name
        name = self._fill(template, values) if template else self._default_name(instance)
        return values | {"name": name, "build_dir": self._build_dir(arch)}

    def _default_name(self, instance: Instance) -> str:
        """Join the build's values with `_`. Add a hash if that name is ambiguous or unsafe."""
        values, variant = self._build_values(instance), instance.problem.variant
        parts, user_values, is_whole = dict(values), values, True
        if variant.has_shape:
            is_whole = parts.pop("out_dtype") == default_out_dtype(variant.dtype)
            user_values = dict(instance.config.axes)
        name = "_".join(map(as_text, parts.values()))
        if (
            is_whole
            and re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII)
            and all("_" not in as_text(user_values.get(key)) for key in values)
        ):
            return name
        return f"{re.sub('[^0-9A-Za-z]+', '_', name)[:100]}_{stable_hash(values)[:8]}"

    def _supports_variant(self, variant: Variant) -> bool:
        """Return whether the variant is listed. Bias and scaling must also reach the program."""
        passed = self._description.passed_placeholders
        return (
            self._problems.has_variant(variant)
            and not (variant.bias and passed.isdisjoint({"bias", "problem"}))
            and not (variant.scaling != "none" and passed.isdisjoint({"scaling", "problem"}))
        )

    def _is_legal_config(self, config: Config, variant: Variant, target: Target) -> bool:
        rules = [r for r in self._description.rules if r.names.isdisjoint(self._problems.dims)]
        return self._hold("rules", rules, config.axes, variant, target)

    def _supports_problem(self, problem: Problem, target: Target) -> bool:
        passes_batch = self._description.passed_placeholders & {"batch", "problem"}
        if isinstance(problem, Gemm) and problem.batch != 1 and not passes_batch:
            return False
        rules = [r for r in self._description.rules if not r.names.isdisjoint(self._problems.dims)]
        return self._hold("rules", rules, problem.dims, problem.variant, target)

    def _hold(
        self,
        key: str,
        rules: list[Expression],
        values: NamedValues,
        variant: Variant,
        target: Target,
    ) -> bool:
        """Return whether all these rules of the setting `key` hold."""
        if not rules:
            return True
        with self.settings.locating_errors(key):
            device = {name: getattr(target, name) for name in ("arch", "cu_count", "shared_bytes")}
            variables = {**values, **self._problems.variables(variant, rules), **device}
            return all(rule.value(variables) for rule in rules)
