"""Defines the flags and value types that several commands share."""

import datetime as dt
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.gemm import parse_layout, parse_shape
from tilewright.core.status import FIRST_DATE

Command = TypeVar("Command", bound=Callable[..., Any])


class ParsedType(click.ParamType[Any]):
    """Converts a value with `parse`, and reports its `TilewrightError` as wrong usage."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except TilewrightError as error:
            self.fail(str(error), param, ctx)


def _parse_date(text: str) -> dt.date:
    try:
        return dt.date.fromisoformat(text.strip())
    except ValueError:
        raise TilewrightError(f"{text!r} is not a date. Write YYYY-MM-DD.") from None


def _parse_past_date(text: str) -> dt.date:
    latest = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=1)  # it is tomorrow somewhere
    if not FIRST_DATE <= (date := _parse_date(text)) <= latest:
        raise TilewrightError(f"{date} is out of range. Give a date from {FIRST_DATE} to today.")
    return date


def _parse_label(text: str) -> str:
    if not text.strip():  # an unset shell variable gives this
        raise TilewrightError("It is empty. Give a name, or leave out the flag.")
    return text.strip()


def _parse_config(text: str) -> Config:
    from tilewright.formats.cells import parse_axis_value

    try:
        if text.lstrip().startswith("{"):
            axes = json.loads(text)
        else:
            pairs = (pair.split("=") for pair in text.split(","))
            axes = {name.strip(): parse_axis_value(value.strip()) for name, value in pairs}
        config = Config.of(axes)
        if all(isinstance(v, int | float | str) for v in axes.values()) and config.split_k >= 1:
            return config
    except (ValueError, TypeError):
        pass
    raise TilewrightError(f"{text!r} is not a config. Write tile_m=128,tile_n=128,... or JSON.")


CONFIG = ParsedType("config", _parse_config)
DATE, ANY_DATE = ParsedType("date", _parse_past_date), ParsedType("date", _parse_date)
DTYPE, LAYOUT = ParsedType("dtype", parse_dtype), ParsedType("layout", parse_layout)
PROBLEM = ParsedType("problem", parse_problem)
LABEL = ParsedType("text", _parse_label)
SHAPE = ParsedType("MxNxK", parse_shape)
COUNT = click.IntRange(1, 2**31 - 1)
SEED = click.IntRange(0, 2**32 - 1)
FILE = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Return one decorator that adds all of `options` to a command, in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


table_format = click.option(
    "--format", "style", type=click.Choice(["table", "csv", "json"]), default="table"
)

trained_target = click.option("--target", help="[default: the only one with results]")

policy_caps = combined(
    click.option("--max-split-k", type=COUNT, help="At most this many slices; 1 is no split."),
    click.option("--max-configs", type=COUNT, help="At most this many kernels in a policy."),
)
