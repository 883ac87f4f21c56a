"""Reads and checks the table that describes a program. It touches no other file."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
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
from tilewright.gpu_runner.programs.expressions import (
    VARIANT_PLACEHOLDERS,
    LegalityRule,
    as_text,
    parse_rule,
    placeholders_in,
    problem_placeholders,
)
from tilewright.gpu_runner.programs.outputs import (
    DEFAULT_FAILURE_PATTERNS,
    GENERIC_PARSERS,
    MICROSECONDS_PER_UNIT,
    TOOL_PARSERS,
    OutputFormat,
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
    def __init__(self, entry: FamilySettings) -> None:
        entry.allow_only(*_SETTINGS)
        self.entry = entry = _with_preset(entry)
        op, backends = entry.get("op", str), entry.strings("backends")
        with self.reading("op"):
            self.op = parse_op(op)
        self.backends = tuple(self._one_of("backends", name, BACKENDS) for name in backends)
        if not backends:
            raise entry.error(f"List one or more of {', '.join(BACKENDS)}", "backends")
        self.dtypes, self.out_dtypes, self.layouts = self._variants()

        self.folder = entry.path("folder") if "folder" in entry.table else entry.settings.parent
        self.program, self.arguments = entry.get("program", str), entry.strings("arguments")
        self.build, self.sources = entry.strings("build", []), entry.strings("sources", [])
        self.name = entry.get("name", str, "")
        is_command = isinstance(entry.table.get("version"), list)
        self.version = entry.strings("version") if is_command else entry.get("version", str, "")
        self.spellings = self._spellings()
        self.format = self._format()

        levels = entry.get("axes", dict, {})
        built = placeholders_in([self.program, self.name, *self.build])
        usual = [SPLIT_AXIS] if self.build or self.name else list(levels)
        run_time = entry.strings("run_time", [a for a in usual if a in levels and a not in built])
        with self.reading("axes"):
            self.axes = parse_axes(levels, run_time)
        self._check_placeholders()
        self.rules = self._rules()

    @contextmanager
    def reading(self, key: str) -> Iterator[None]:
        """Puts the file and line of a setting on an error."""
        try:
            yield
        except TilewrightError as error:
            raise self.entry.error(error, key) from error

    def _one_of(self, key: str, value: str, choices: Collection[str]) -> str:
        if value not in choices:
            raise self.entry.error(unknown_name_error("value", value, choices), key)
        return value

    def _variants(self) -> tuple[set[str], set[str], set[str]]:
        found = []
        has_layout = "gemm" in self.op
        for key, parse, default in (
            ("dtypes", parse_dtype, None),
            ("out_dtypes", parse_dtype, list[str]()),
            ("layouts", parse_layout if has_layout else str, None if has_layout else list[str]()),
        ):
            texts = self.entry.strings(key, default)
            if default is None and not texts:
                raise self.entry.error("List one or more", key)
            with self.reading(key):
                found.append(set(map(parse, texts)))
        return found[0], found[1], found[2]

    def _spellings(self) -> dict[str, dict[str, str]]:
        tables = self.entry.get("spellings", dict, {})
        if not all(isinstance(table, dict) for table in tables.values()):
            raise self.entry.error('Give a table for each, as dtype = { fp16 = "1" }', "spellings")
        return {name: {k: as_text(v) for k, v in table.items()} for name, table in tables.items()}

    def _format(self) -> OutputFormat:
        entry = self.entry
        kind = self._one_of("output", entry.get("output", str), [*GENERIC_PARSERS, *TOOL_PARSERS])
        time, unit = "time_us", "us"
        if kind == "regex" or "time" in entry.table or "unit" in entry.table:
            if kind in TOOL_PARSERS:
                raise entry.error(f"{kind} output needs no time and no unit", "output")
            time = entry.get("time", str)
            unit = self._one_of("unit", entry.get("unit", str), MICROSECONDS_PER_UNIT)
        if kind == "regex" and self._pattern("time", time).groups != 1:
            raise entry.error(r"It needs one (group), around the time, as 'took (\S+) ms'", "time")
        failures = {} if kind in TOOL_PARSERS else dict(DEFAULT_FAILURE_PATTERNS)
        for name, text in entry.get("failures", dict, {}).items():
            statuses = [str(status) for status in Status if status is not Status.OK]
            failures[Status(self._one_of("failures", name, statuses))] = text
        patterns = {
            s: self._pattern("failures", text) for s, text in failures.items() if text != ""
        }
        method = entry.get("method", str, "")
        method = method and self._one_of("method", method, ("cold", "hot"))
        return OutputFormat(kind, time, unit, patterns, method or None)

    def _pattern(self, key: str, text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except (re.error, TypeError) as error:
            raise self.entry.error(f"{text!r} is not a regular expression: {error}", key) from error

    def _check_placeholders(self) -> None:
        axes = {axis.name for axis in self.axes}
        built = {axis.name for axis in self.axes if axis.build_time}
        for taken in axes & {
            *problem_placeholders(self.op),
            *_HOST_PLACEHOLDERS,
            *_RULE_NAMES,
            "name",
            "configs",
        }:
            raise self.entry.error(f"{taken} is a placeholder. Give the axis another name", "axes")
        of_build = {*built, *VARIANT_PLACEHOLDERS, "arch"}
        of_run = {*axes, *problem_placeholders(self.op), *_HOST_PLACEHOLDERS, "name"}
        for key, templates, known in (
            ("name", [self.name], of_build),
            ("program", [self.program], {*of_build, *_HOST_PLACEHOLDERS, "name"}),
            ("arguments", self.arguments, of_run),
            ("build", self.build, {*of_build, *_HOST_PLACEHOLDERS, "name", "configs"}),
            ("version", self.version if isinstance(self.version, list) else [], {"program"}),
        ):
            if any("\0" in template for template in templates):
                raise self.entry.error("It cannot hold a null character", key)
            for name in sorted(placeholders_in(templates) - known):
                raise self.entry.error(unknown_name_error("placeholder", name, known), key)
        for name in self.spellings:
            self._one_of("spellings", name, of_run)
        self.told = placeholders_in(
            [self.program, *self.arguments]
        )  # what a run of the program is told
        in_name = placeholders_in([self.name]) if self.name else {*built, *VARIANT_PLACEHOLDERS}
        self.told |= in_name if "name" in self.told else set()
        for axis in (axis for axis in self.axes if len(axis.levels) > 1):
            if axis.build_time and self.build and axis.name not in in_name:
                raise self.entry.error(
                    f"It must hold {{{axis.name}}}, or builds share names", "name"
                )
            if axis.name not in self.told and self.format.kind != "ckprofiler":
                cure = f"Put {{{axis.name}}}{' or {name}' * axis.build_time} in them or in program"
                raise self.entry.error(f"They never pass on {axis.name}. {cure}", "arguments")
        for name, values in (("dtype", self.dtypes), ("layout", self.layouts)):
            if len(values) > 1 and not self.told & {name, "problem", "token"}:
                cause = f"They never pass on the {name}. Put {{{name}}} in them, or list just one"
                raise self.entry.error(cause, "arguments")

    def _rules(self) -> list[LegalityRule]:
        axes = {axis.name for axis in self.axes}
        texts = self.entry.strings("rules", [])
        with self.reading("rules"):
            rules = [parse_rule(text, {*axes, *SIZE_NAMES, *_RULE_NAMES}) for text in texts]
            for rule in rules:
                if rule.names & axes and rule.names & set(SIZE_NAMES):
                    raise TilewrightError(
                        f"{rule.text!r} joins sizes and axes, and a policy picks configs for "
                        "any size. Keep them in separate rules"
                    )
        return rules


def _with_preset(entry: FamilySettings) -> FamilySettings:
    """The user's settings replace the preset's. Tables are merged key by key."""
    if "preset" not in entry.table:
        return entry
    name, known = entry.get("preset", str), [path.stem for path in _PRESETS.glob("*.toml")]
    if name not in known:
        raise entry.error(unknown_name_error("preset", name, known), "preset")
    table = tomllib.loads((_PRESETS / f"{name}.toml").read_text())
    for key, value in entry.table.items():
        is_merged = isinstance(value, Mapping) and isinstance(table.get(key), Mapping)
        table[key] = {**table[key], **value} if is_merged else value
    return replace(entry, table=table)
