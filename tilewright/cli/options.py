"""Flags that several commands share. A value that cannot be parsed is wrong usage."""

import datetime as dt
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops import parse_op, parse_problem
from tilewright.core.ops.gemm import parse_layout, parse_shape
from tilewright.core.status import FIRST_DATE
from tilewright.sampling.budget import parse_tier

Command = TypeVar("Command", bound=Callable[..., Any])


class ParsedType(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except TilewrightError as error:
            self.fail(str(error), param, ctx)


def _any_date(text: str) -> dt.date:
    try:
        return dt.date.fromisoformat(text.strip())
    except ValueError:
        raise TilewrightError(f"{text!r} is not a date. Write YYYY-MM-DD.") from None


def _past_date(text: str) -> dt.date:
    latest = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=1)  # it is tomorrow somewhere
    if not FIRST_DATE <= (date := _any_date(text)) <= latest:
        raise TilewrightError(f"{date} is out of range. Give a date from {FIRST_DATE} to today.")
    return date


def _label(text: str) -> str:
    if not text.strip():  # as an unset shell variable gives
        raise TilewrightError("It is empty. Give a name, or leave out the flag.")
    return text.strip()


def _op_cap(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(\w+)=([0-9]{1,12})", text.strip())):
        raise TilewrightError(f"{text!r} is not a cap. Write OP=N, as in fft=200.")
    return parse_op(match[1]), int(match[2])


def _config(text: str) -> Config:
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


CONFIG = ParsedType("config", _config)
DATE, ANY_DATE = ParsedType("date", _past_date), ParsedType("date", _any_date)
DTYPE, LAYOUT = ParsedType("dtype", parse_dtype), ParsedType("layout", parse_layout)
OP, PROBLEM = ParsedType("op", parse_op), ParsedType("problem", parse_problem)
LABEL = ParsedType("text", _label)
SHAPE = ParsedType("MxNxK", parse_shape)
COUNT = click.IntRange(1, 2**31 - 1)
SEED = click.IntRange(0, 2**32 - 1)
FILE = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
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

file_defaults = combined(
    click.option("--dtype", type=DTYPE, help="For rows of a file that give none."),
    click.option("--layout", type=LAYOUT, help="Likewise: rcr, or a BLAS pair such as TN."),
)

# After --date and --target, these are the fields of `flows.days.requests.Request`.
run_options = combined(
    click.option("--date", type=DATE, default=dt.date.today, help="YYYY-MM-DD.  [default: today]"),
    click.option("--target", type=LABEL, help="A device model.  [default: this machine's]"),
    click.option(
        "--tier",
        type=ParsedType("tier", lambda text: parse_tier(text).name),
        default="smoke",
        show_default=True,
        help="smoke, daily, weekly, or a number of instances.",
    ),
    click.option(
        "--suite",
        "suites",
        multiple=True,
        callback=lambda context, option, names: list(names),
        help="A built-in suite or a file of shapes. Repeatable.  [default: all built-in]",
    ),
    click.option("--op", type=OP, help="Only this op."),
    click.option("--family", help="Only this family."),
    file_defaults,
    click.option("--seed", type=SEED, default=0, help="Another seed draws another sample."),
    click.option("--op-weights", metavar="FILE", help="In place of op_weights.json."),
    click.option(
        "--op-cap",
        "op_caps",
        type=ParsedType("OP=N", _op_cap),
        multiple=True,
        callback=lambda context, option, pairs: dict(pairs),
        help="At most N instances of this op. Repeatable.",
    ),
    click.option("--max-builds", type=COUNT, help="At most this many builds of each family."),
    click.option(
        "--max-problem-ms",
        type=click.FloatRange(0, 1e9, min_open=True),
        help="Leave out problems whose launch is expected to take longer.",
    ),
    click.option(
        "--guided-rounds", type=click.IntRange(0, 20), help="[default: 3; 1 up to 2,000 instances]"
    ),
)

yes_flag = click.option("--yes", is_flag=True, help="Go on, even if it will take over a day.")
