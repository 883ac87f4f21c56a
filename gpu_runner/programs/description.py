"""Reads and checks the `[families.NAME]` table of a program. It opens none of the user's files."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import parse_axes
from tilewright.core.instances import SPLIT_AXIS
from tilewright.core.ops import parse_op
from tilewright.core.ops.gemm import parse_layout
from tilewright.core.status import Status
from tilewright.gpu_runner.backends import BACKENDS
from tilewright.gpu_runner.programs import outputs
from tilewright.gpu_runner.programs.expressions import (
    VARIANT_PLACEHOLDERS,
    LegalityRule,
    as_text,
    parse_rule,
    placeholders_in,
    problem_placeholders,
)
from tilewright.gpu_runner.settings_file import FamilySettings

SIZE_NAMES = ("m", "n", "k", "batch")

_PRESETS = Path(__file__).with_name("presets")
_SETTINGS = (
    *("preset", "op", "backends", "dtypes", "out_dtypes", "layouts", "axes", "run_time", "rules"),
    *("folder", "program", "arguments", "name", "spellings", "build", "version", "sources"),
    *("output", "time", "unit", "failures", "method"),
)
_HOST_PLACEHOLDERS = ("arch", "build_dir")
_RULE_NAMES = (*VARIANT_PLACEHOLDERS, "dtype_bytes", "arch", "cu_count", "shared_bytes")


class ProgramDescription:
    """A program's checked settings, merged with those of its preset."""

    def __init__(self, settings: FamilySettings) -> None:
        settings.allow_only(*_SETTINGS)
        self.settings = settings = _with_preset(settings)
        op, backends = settings.get("op", str), settings.strings("backends")
        with self.settings.locating_errors("op"):
            self.op = parse_op(op)
        self.backends = tuple(self._require_choice("backends", name, BACKENDS) for name in backends)
        if not backends:
            raise settings.error(f"List one or more of {', '.join(BACKENDS)}", "backends")
        self.dtypes, self.out_dtypes, self.layouts = self._parse_variants()

        self.folder = settings.path("folder") if "folder" in settings.table else settings.folder
        self.program, self.arguments = settings.get("program", str), settings.strings("arguments")
        self.build, self.sources = settings.strings("build", []), settings.strings("sources", [])
        self.name = settings.get("name", str, "")
        is_command = isinstance(settings.table.get("version"), list)
        self.version = (
            settings.strings("version") if is_command else settings.get("version", str, "")
        )
        self.spellings = self._parse_spellings()
        self.format = self._parse_format()

        levels = settings.get("axes", dict, {})
        build_placeholders = placeholders_in([self.program, self.name, *self.build])
        default_run_time = [SPLIT_AXIS] if self.build or self.name else list(levels)
        run_time = settings.strings(
            "run_time", [a for a in default_run_time if a in levels and a not in build_placeholders]
        )
        with self.settings.locating_errors("axes"):
            self.axes = parse_axes(levels, run_time)
        self._check_placeholders()
        self.rules = self._parse_rules()

    def _require_choice(self, key: str, value: str, choices: Collection[str]) -> str:
        if value not in choices:
            raise self.settings.error(unknown_name_error("value", value, choices), key)
        return value

    def _parse_variants(self) -> tuple[set[str], set[str], set[str]]:
        """Return the listed dtypes, output dtypes and layouts."""
        parsed = []
        has_layout = "gemm" in self.op
        for key, parse, default in (
            ("dtypes", parse_dtype, None),
            ("out_dtypes", parse_dtype, list[str]()),
            ("layouts", parse_layout if has_layout else str, None if has_layout else list[str]()),
        ):
            texts = self.settings.strings(key, default)
            if default is None and not texts:
                raise self.settings.error("List one or more", key)
            with self.settings.locating_errors(key):
                parsed.append(set(map(parse, texts)))
        return parsed[0], parsed[1], parsed[2]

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

    def _check_placeholders(self) -> None:
        """Check that each placeholder exists, and that all that varies reaches the program."""
        axes = {axis.name for axis in self.axes}
        build_axes = {axis.name for axis in self.axes if axis.build_time}
        for clash in axes & {
            *problem_placeholders(self.op),
            *_HOST_PLACEHOLDERS,
            *_RULE_NAMES,
            "name",
            "configs",
        }:
            raise self.settings.error(
                f"{clash} is a placeholder. Give the axis another name", "axes"
            )
        build_names = {*build_axes, *VARIANT_PLACEHOLDERS, "arch"}
        run_names = {*axes, *problem_placeholders(self.op), *_HOST_PLACEHOLDERS, "name"}
        for key, templates, known in (
            ("name", [self.name], build_names),
            ("program", [self.program], {*build_names, *_HOST_PLACEHOLDERS, "name"}),
            ("arguments", self.arguments, run_names),
            ("build", self.build, {*build_names, *_HOST_PLACEHOLDERS, "name", "configs"}),
            ("version", self.version if isinstance(self.version, list) else [], {"program"}),
        ):
            if any("\0" in template for template in templates):
                raise self.settings.error("It cannot hold a null character", key)
            for name in sorted(placeholders_in(templates) - known):
                raise self.settings.error(unknown_name_error("placeholder", name, known), key)
        for name in self.spellings:
            self._require_choice("spellings", name, run_names)
        self.passed_placeholders = placeholders_in([self.program, *self.arguments])
        in_name = (
            placeholders_in([self.name]) if self.name else {*build_axes, *VARIANT_PLACEHOLDERS}
        )
        self.passed_placeholders |= in_name if "name" in self.passed_placeholders else set()
        for axis in (axis for axis in self.axes if len(axis.levels) > 1):
            if axis.build_time and self.build and axis.name not in in_name:
                raise self.settings.error(
                    f"It must hold {{{axis.name}}}, or builds share names", "name"
                )
            if axis.name not in self.passed_placeholders and self.format.kind != "ckprofiler":
                advice = (
                    f"Put {{{axis.name}}}{' or {name}' * axis.build_time} in them or in program"
                )
                raise self.settings.error(f"They never pass on {axis.name}. {advice}", "arguments")
        for name, values in (("dtype", self.dtypes), ("layout", self.layouts)):
            if len(values) > 1 and not self.passed_placeholders & {name, "problem", "token"}:
                cause = f"They never pass on the {name}. Put {{{name}}} in them, or list just one"
                raise self.settings.error(cause, "arguments")

    def _parse_rules(self) -> list[LegalityRule]:
        axes = {axis.name for axis in self.axes}
        texts = self.settings.strings("rules", [])
        with self.settings.locating_errors("rules"):
            rules = [parse_rule(text, {*axes, *SIZE_NAMES, *_RULE_NAMES}) for text in texts]
            for rule in rules:
                if rule.names & axes and rule.names & set(SIZE_NAMES):
                    raise TilewrightError(
                        f"{rule.text!r} joins sizes and axes, and a policy picks configs for "
                        "any size. Keep them in separate rules"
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
