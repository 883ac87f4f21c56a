"""Declares the options of a daily run, once.

The command line makes its flags from these classes, and Dagster its config fields.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from tilewright.core.dtypes import dtype_name
from tilewright.core.errors import TilewrightError
from tilewright.core.model_options import MODEL_HELP, ModelOptions, parse_quantization
from tilewright.core.ops import op_name
from tilewright.core.ops.gemm import parse_layout
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.sampling.budget import parse_tier

if TYPE_CHECKING:
    from tilewright.formats.problems import ReadOptions


@dataclass(frozen=True)
class Flag:
    """Describes how the command line takes a field. A list or a dict is a repeatable flag."""

    help: str
    metavar: str | None = None
    parse: Callable[[str], object] | None = None
    bounds: tuple[int, int] | None = None  # of an integer, inclusive
    maximum: float | None = None  # of a float, which must also be above 0
    name: str | None = None  # if it is not the field's
    show_default: bool = False


def _names(text: str | None) -> tuple[str, ...]:
    return () if text is None else tuple(name.strip() for name in text.split(","))


def _tier_name(text: str) -> str:
    return parse_tier(text).name


def _parse_op_cap(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.*\S)\s*=([0-9]{1,12})", text.strip())):
        raise TilewrightError(f"{text!r} is not a cap. Write OP=N, as in fft=200.")
    return op_name(match[1]), int(match[2])


@dataclass(frozen=True)
class RunOptions:
    """Says what a run samples. None stands for the value in the settings, or else the default."""

    tier: Annotated[
        str,
        Flag(
            "smoke, daily, weekly, or a number of instances.", parse=_tier_name, show_default=True
        ),
    ] = "smoke"
    suites: Annotated[
        list[str],
        Flag(
            "A suite's name, a file of shapes, a model's config.json or folder, or one problem's "
            "key. Repeatable.  [default: all]",
            name="suite",
        ),
    ] = field(default_factory=list)
    tp: Annotated[int | None, Flag(MODEL_HELP["tp"], bounds=(1, 2**20))] = None
    ep: Annotated[int | None, Flag(MODEL_HELP["ep"], bounds=(1, 2**20))] = None
    quantization: Annotated[
        str | None, Flag(MODEL_HELP["quantization"], parse=parse_quantization)
    ] = None
    op: Annotated[str | None, Flag("Only this op.", parse=op_name)] = None
    family: Annotated[str | None, Flag("Only this family, or these: a,b.")] = None
    dtype: Annotated[str | None, Flag("For rows of a file that give none.", parse=dtype_name)] = (
        None
    )
    layout: Annotated[
        str | None, Flag("Likewise: rcr, or a BLAS pair such as TN.", parse=parse_layout)
    ] = None
    dims: Annotated[
        str | None, Flag("The columns of a table that hold the sizes, as in rows,cols.", "A,B,...")
    ] = None
    tags: Annotated[
        str | None, Flag("Its columns that are neither sizes nor tuned, besides dtype.", "X,Y,...")
    ] = None
    seed: Annotated[int, Flag("Another seed draws another sample.", bounds=(0, 2**32 - 1))] = 0
    op_weights: Annotated[str | None, Flag("In place of op_weights.json.", "FILE")] = None
    op_caps: Annotated[
        dict[str, int],
        Flag("At most N instances of this op. Repeatable.", "OP=N", _parse_op_cap, name="op-cap"),
    ] = field(default_factory=dict)
    max_builds: Annotated[
        int | None, Flag("At most this many builds of each family.", bounds=(1, 2**31 - 1))
    ] = None
    max_problem_ms: Annotated[
        float | None,
        Flag("Leave out problems whose launch is expected to take longer.", maximum=1e9),
    ] = None
    guided_rounds: Annotated[
        int | None,
        Flag("[default: 3; 1 for up to 400 instances of each built-in op]", bounds=(0, 20)),
    ] = None
    same_as: Annotated[
        str | None,
        Flag(
            "Time the instances that this version, date or branch timed, up to the tier's count. "
            "main is each family's newest version.",
            "VERSION",
        ),
    ] = None
    repeats: Annotated[
        int | None,
        Flag("Time each instance this often.  [default: 1; 5 with --same-as]", bounds=(1, 100)),
    ] = None
    replay: Annotated[
        str | None, Flag("Take instances and times from a recorded table.", "TABLE")
    ] = None

    @property
    def model_options(self) -> ModelOptions:
        return ModelOptions(self.tp, self.ep, self.quantization)

    @property
    def read_options(self) -> "ReadOptions":
        """How to read the files that `suites` and `replay` name."""
        from tilewright.formats.problems import ReadOptions  # imports Polars

        op = op_name(self.op) if self.op else None
        return ReadOptions(
            self.dtype, self.layout, op=op, dims=_names(self.dims), tags=_names(self.tags)
        )


@dataclass(frozen=True)
class TimingOptions:
    """Limits how long a run may spend on timing. They do not affect what it samples."""

    max_minutes: Annotated[
        float | None,
        Flag("Stop timing after this long, and store what was timed.", "MINUTES", maximum=1e6),
    ] = None
    timeout: Annotated[
        float,
        Flag("Give up on one instance after this long.", "SECONDS", maximum=1e6, show_default=True),
    ] = Timeouts.timeout_s
    build_timeout: Annotated[
        float, Flag("Likewise on one build of a kernel.", "SECONDS", maximum=1e6, show_default=True)
    ] = Timeouts.build_timeout_s
