"""Reads and checks the `[families.NAME]` table of a program. It opens none of the user's files."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import Axis, axes_of, parse_axes, parse_configs
from tilewright.core.instances import SPLIT_AXIS, Config
from tilewright.core.status import Status
from tilewright.gpu_runner.backends import BACKENDS
from tilewright.gpu_runner.programs import outputs
from tilewright.gpu_runner.programs.expressions import (
    Expression,
    as_text,
    parse_expression,
    placeholders_in,
)
from tilewright.gpu_runner.programs.problems import ProgramProblems
from tilewright.gpu_runner.settings_file import FamilySettings

_PRESETS = Path(__file__).with_name("presets")
_SETTINGS = (
    *("preset", "op", "backends", "dtypes", "out_dtypes", "layouts", "dims", "tags", "sizes"),
    *("flops", "bytes", "axes", "configs", "list_configs", "worth_timing", "run_time", "rules"),
    *("folder", "program", "arguments", "name", "spellings", "build", "version", "sources"),
    *("output", "time", "unit", "failures", "method"),
)
_HOST_PLACEHOLDERS = ("arch", "build_dir")
_RULE_NAMES = ("dtype_bytes", "arch", "cu_count", "shared_bytes")
_RESERVED_NAMES = {*_HOST_PLACEHOLDERS, *_RULE_NAMES, "name", "configs", "problem"}


class ProgramDescription:
    """A program's checked settings, merged with those of its preset."""

    def __init__(self, settings: FamilySettings) -> None:
        settings.allow_only(*_SETTINGS)
        self.settings = settings = _with_preset(settings)
        self.problems = problems = ProgramProblems(settings)
        backends = settings.strings("backends")
        self.backends = tuple(self._require_choice("backends", name, BACKENDS) for name in backends)
        if not backends:
            raise settings.error(f"List one or more of {', '.join(BACKENDS)}", "backends")

        self.folder = settings.path("folder") if "folder" in settings.table else settings.folder
        self.program, self.arguments = settings.get("program", str), settings.strings("arguments")
        self.build, self.sources = settings.strings("build", []), settings.strings("sources", [])
        self.name = settings.get("name", str, "")
        self.list_configs = settings.strings("list_configs", [])
        is_command = isinstance(settings.table.get("version"), list)
        self.version = (
            settings.strings("version") if is_command else settings.get("version", str, "")
        )
        self.spellings = self._parse_spellings()
        self.format = self._parse_format()
        self.axes, self.configs = self._parse_axes()
        # The sizes that are fixed when the program is built. A built-in op has none.
        in_build = self.placeholders(self.program, self.name, *self.build)
        self.build_dims = [name for name in problems.named_dims or () if name in in_build]
        self._check_names()
        self._check_placeholders()
        self._check_all_is_passed()
        self.rules, self.worth_timing = map(self._parse_rules, ("rules", "worth_timing"))

    def placeholders(self, *templates: str) -> set[str]:
        declared = {*self.problems.placeholders, *(axis.name for axis in self.axes)}
        return placeholders_in(templates, declared)

    def parse_configs(self, entries: object, names: Collection[str]) -> tuple[Config, ...]:
        """Check a list of configs. Each must have every axis, since the commands name them."""
        configs = parse_configs(entries, self.problems.named_dims)
        for config in configs:
            if config.axes.keys() != {*names} or None in config.axes.values():
                raise TilewrightError(f"{config.key} must give just {', '.join(names)} a value")
        return configs

    def _parse_axes(self) -> tuple[tuple[Axis, ...], tuple[Config, ...]]:
        """Return the axes, and any list of configs. With `list_configs`, no axis has levels."""
        settings = self.settings
        if "configs" in settings.table and settings.table.keys() & {"axes", "list_configs"}:
            raise settings.error("It lists every config. Drop axes and list_configs", "configs")
        if "configs" in settings.table:
            with settings.locating_errors("configs"):
                first, *_ = parse_configs(settings.table["configs"], self.problems.named_dims)
                configs = self.parse_configs(settings.table["configs"], first.axes)
            run_time = self._run_time_axes(first.axes)
            with settings.locating_errors("run_time"):
                return axes_of(configs, run_time), configs
        if self.list_configs:
            if not isinstance(settings.table.get("axes"), list):
                raise settings.error('Name the axes that it prints: axes = ["a"]', "list_configs")
            levels = {name: [1] for name in settings.strings("axes")}
        else:
            levels = settings.get("axes", dict, {})
        run_time = self._run_time_axes(levels)
        with settings.locating_errors("axes"):
            axes = parse_axes(levels, run_time, self.problems.named_dims)
        return tuple(replace(axis, levels=()) if self.list_configs else axis for axis in axes), ()

    def _run_time_axes(self, names: Collection[str]) -> list[str]:
        in_build = placeholders_in([self.program, self.name, *self.build], names)
        usual = names
        if self.build or self.name:
            usual = [] if self.problems.named else [SPLIT_AXIS]
        default = [name for name in usual if name in names and name not in in_build]
        return self.settings.strings("run_time", default)

    def _require_choice(self, key: str, value: str, choices: Collection[str]) -> str:
        if value not in choices:
            raise self.settings.error(unknown_name_error("value", value, choices), key)
        return value

    def _parse_spellings(self) -> dict[str, dict[str, str]]:
        tables = self.settings.get("spellings", dict, {})
        if not all(isinstance(table, dict) for table in tables.values()):
            raise self.settings.error(
                'Give a table for each, as dtype = { fp16 = "1" }', "spellings"
            )
        return {name: {k: as_text(v) for k, v in table.items()} for name, table in tables.items()}

    def _parse_format(self) -> outputs.OutputFormat:
        settings = self.settings
        kind = self._require_choice(
            "output", settings.get("output", str), [*outputs.GENERIC_FORMATS, *outputs.TOOL_PARSERS]
        )
        time, unit = "time_us", "us"
        if kind == "regex" or "time" in settings.table or "unit" in settings.table:
            if kind in outputs.TOOL_PARSERS:
                raise settings.error(f"{kind} output needs no time and no unit", "output")
            time = settings.get("time", str)
            unit = self._require_choice(
                "unit", settings.get("unit", str), outputs.MICROSECONDS_PER_UNIT
            )
        if kind == "regex" and self._compile_pattern("time", time).groups != 1:
            raise settings.error(
                r"It needs one (group), around the time, as 'took (\S+) ms'", "time"
            )
        failures = {} if kind in outputs.TOOL_PARSERS else dict(outputs.DEFAULT_FAILURE_PATTERNS)
        for name, text in settings.get("failures", dict, {}).items():
            statuses = [str(status) for status in Status if status is not Status.OK]
            failures[Status(self._require_choice("failures", name, statuses))] = text
        patterns = {
            s: self._compile_pattern("failures", text) for s, text in failures.items() if text != ""
        }
        method = settings.get("method", str, "")
        method = method and self._require_choice("method", method, ("cold", "hot"))
        return outputs.OutputFormat(kind, time, unit, patterns, method or None)

    def _compile_pattern(self, key: str, text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except (re.error, TypeError) as error:
            raise self.settings.error(
                f"{text!r} is not a regular expression: {error}", key
            ) from error

    def _check_names(self) -> None:
        problems = self.problems
        for axis in self.axes:
            if axis.name in (*problems.placeholders, *_RESERVED_NAMES):
                cause = f"{axis.name} is a placeholder. Give the axis another name"
                raise self.settings.error(cause, "configs" if self.configs else "axes")
        for name in _RESERVED_NAMES.intersection([*problems.dims, *problems.tags]):
            cause = f"{name} is a placeholder. Give the size or tag another name"
            raise self.settings.error(cause, "tags" if name in problems.tags else "dims")

    def _check_placeholders(self) -> None:
        """Check that each placeholder has a value where it is used."""
        problems = self.problems
        build_axes = (axis.name for axis in self.axes if axis.build_time)
        build_names = {*build_axes, *problems.tags, *self.build_dims, "arch"}
        axes = (axis.name for axis in self.axes)
        run_names = {*axes, *problems.placeholders, *_HOST_PLACEHOLDERS, "name"}
        for key, templates, known in (
            ("name", [self.name], build_names),
            ("program", [self.program], {*build_names, *_HOST_PLACEHOLDERS, "name"}),
            ("arguments", self.arguments, run_names),
            ("build", self.build, {*build_names, *_HOST_PLACEHOLDERS, "name", "configs"}),
            ("list_configs", self.list_configs, {*problems.placeholders, "arch"}),
            ("version", self.version if isinstance(self.version, list) else [], {"program"}),
        ):
            if any("\0" in template for template in templates):
                raise self.settings.error("It cannot hold a null character", key)
            for name in sorted(self.placeholders(*templates) - known):
                raise self.settings.error(unknown_name_error("placeholder", name, known), key)
        for name in self.spellings:
            self._require_choice("spellings", name, run_names)

    def _check_all_is_passed(self) -> None:
        """Check that all that varies reaches the program, and set `passed_placeholders`."""
        problems, error = self.problems, self.settings.error
        build_axes = [axis.name for axis in self.axes if axis.build_time]
        default_name = {*build_axes, *problems.tags, *self.build_dims}
        in_name = self.placeholders(self.name) if self.name else default_name
        passed = self.placeholders(self.program, *self.arguments)
        self.passed_placeholders = passed = passed | (in_name if "name" in passed else set())
        varying = [axis for axis in self.axes if len(axis.levels) != 1]
        for name in (*(axis.name for axis in varying if axis.build_time), *self.build_dims):
            if self.build and name not in in_name:
                raise error(f"It must hold {{{name}}}, or builds share names", "name")
        for axis in varying:
            if axis.name not in passed and self.format.kind != "ckprofiler":
                advice = (
                    f"Put {{{axis.name}}}{' or {name}' * axis.build_time} in them or in program"
                )
                raise error(f"They never pass on {axis.name}. {advice}", "arguments")
        if passed & {"problem", "token"}:
            return
        for name in problems.varying_tags:
            if name not in passed:
                cause = f"They never pass on the {name}. Put {{{name}}} in them, or list just one"
                raise error(cause, "arguments")
        for name in problems.named_dims or ():
            if name not in passed:
                raise error(f"They never pass on {name}. Put {{{name}}} in them", "arguments")

    def _parse_rules(self, key: str) -> list[Expression]:
        axes, dims = {axis.name for axis in self.axes}, {*self.problems.dims}
        known = {*axes, *dims, *self.problems.tags, *_RULE_NAMES}
        texts = self.settings.strings(key, [])
        with self.settings.locating_errors(key):
            rules = [parse_expression(text, known) for text in texts]
            for rule in rules:
                if rule.names & axes and rule.names & dims and key == "rules":
                    raise TilewrightError(
                        f"{rule.text!r} joins sizes and axes, and a policy picks configs for "
                        "any size. Keep them in separate rules, or list it under worth_timing if "
                        "the other configs are only slow"
                    )
        return rules


def _with_preset(settings: FamilySettings) -> FamilySettings:
    """Return the settings laid over their preset, if any. Tables are merged key by key."""
    if "preset" not in settings.table:
        return settings
    name, known = settings.get("preset", str), [path.stem for path in _PRESETS.glob("*.toml")]
    if name not in known:
        raise settings.error(unknown_name_error("preset", name, known), "preset")
    table = tomllib.loads((_PRESETS / f"{name}.toml").read_text())
    for key, value in settings.table.items():
        is_merged = isinstance(value, Mapping) and isinstance(table.get(key), Mapping)
        table[key] = {**table[key], **value} if is_merged else value
    return replace(settings, table=table)
