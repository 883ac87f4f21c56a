"""The schema of `tilewright.toml`. Every setting is optional, and so is the file."""

import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import op_name
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.settings_file import SettingsFile
from tilewright.sampling.budget import parse_tier
from tilewright.suites import SUITES
from tilewright.suites.ranges import DEFAULT_COUNT, draw_problems, problem_of

T = TypeVar("T")
_TagValue = str | bool | int | float
_TRIAL_DRAWS = 20  # enough to meet a mistake among a list of choices


def _checked(parse: Callable[[str], T]) -> AfterValidator:
    def validate(text: str) -> T:
        try:
            return parse(text)
        except TilewrightError as error:
            raise ValueError(str(error)) from error

    return AfterValidator(validate)


def _timezone(name: str) -> str:
    if name not in zoneinfo.available_timezones():
        raise TilewrightError(f"{name!r} is not a time zone. Give one like UTC or Europe/Paris.")
    return name


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class TargetSettings(_Section):
    """A name for a device model, and how to reach it."""

    arch: str | None = Field(
        default=None, description="The architecture. A built-in target needs none."
    )
    cu_count: int | None = Field(
        default=None, gt=0, lt=2**20, description="The number of CUs or SMs."
    )
    fleet: bool = Field(default=False, description="Time this target on the fleet's workers.")
    launcher: list[str] = Field(
        default=[], description="The command that submits a job, such as sbatch."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.arch is None) != (self.cu_count is None):
            raise ValueError("Give both arch and cu_count")
        if self.fleet and self.launcher:
            raise ValueError("Give fleet or launcher, not both")
        return self


class InboxTableSettings(_Section):
    op: str | None = Field(default=None, description="As `import --op`.")
    dims: list[str] = Field(default=[], description="As `import --dims`.")
    tags: list[str] = Field(default=[], description="As `import --tags`.")


class ImportSettings(_Section):
    inbox: str | None = Field(
        default=None, description="The folder to watch. Default: the home's inbox/."
    )
    tables: dict[str, InboxTableSettings] = {}  # by a pattern for paths in the inbox


class RegressionSettings(_Section):
    webhook: str | None = Field(
        default=None, description="The URL that each new finding is posted to."
    )


class SamplingSettings(_Section):
    suites: list[str] = Field(
        default=[],
        description="Suites or files of shapes. Default: all built-in, and all in [suites].",
    )
    guided_rounds: int | None = Field(
        default=None,
        ge=0,
        le=20,
        description="Rounds that the model guides. Default: as for --guided-rounds.",
    )
    op_caps: dict[Annotated[str, AfterValidator(op_name)], Annotated[int, Field(ge=0)]] = Field(
        default={}, description="For each op, the most instances in a day."
    )
    max_builds: dict[Annotated[str, AfterValidator(str.lower)], PositiveInt] = Field(
        default={},
        description="For each family, the most builds in a day. On AMD, triton_splitk has 1,000.",
    )


class SuiteSettings(_Section):
    """A suite that is drawn from ranges of sizes."""

    op: Annotated[str, AfterValidator(op_name)] = Field(description="The op.")
    sizes: dict[str, Any] | list[dict[str, Any]] = Field(
        description="For each size: a number, a list of choices, or a table of min, max and "
        "optionally multiple_of. Or a list of tables, each with every size."
    )
    tags: dict[str, _TagValue | list[_TagValue]] = Field(
        default={}, description="For each tag, such as dtype: a value, or a list of choices."
    )
    count: int = Field(
        default=DEFAULT_COUNT, gt=0, le=100_000, description="How many problems to draw."
    )
    seed: int = Field(default=0, ge=0, description="Another seed draws other problems.")

    def problems(self, count: int | None = None) -> dict[Problem, float]:
        count = count or self.count
        return draw_problems(self.op, self.sizes, self.tags, count, self.seed, problem_of)

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        try:
            self.problems(_TRIAL_DRAWS)
        except TilewrightError as error:
            raise ValueError(str(error)) from error
        return self


def _suite_name(name: str) -> str:
    if name.strip().lower() in map(str.lower, SUITES):
        raise TilewrightError("That name is kept for a built-in suite. Choose another.")
    return name


class ScheduleSettings(_Section):
    hour: int = Field(default=2, ge=0, le=23, description="The hour at which the daily run starts.")
    timezone: Annotated[str, _checked(_timezone)] = Field(
        default="UTC", description="The zone of that hour, and of today's date in the UI."
    )
    tier: Annotated[str, _checked(lambda text: parse_tier(text).name)] | PositiveInt = Field(
        default="daily", description="smoke, daily, weekly, or a number of instances."
    )
    targets: list[str] = Field(
        default=[],
        description="Default: those with a fleet or a launcher, or else this machine's device.",
    )
    families: list[Annotated[str, AfterValidator(str.lower)]] = Field(
        default=[], description="Only these families, on the targets that have any. Default: all."
    )
    suites: list[str] = Field(
        default=[], description="Only these suites or files of shapes. Default: sampling.suites."
    )


class Settings(_Section):
    version: Literal[1] = Field(default=1, description="The version of this file's format.")
    sampling: SamplingSettings = SamplingSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    imports: ImportSettings = ImportSettings()
    regressions: RegressionSettings = RegressionSettings()
    targets: dict[Annotated[str, _checked(lambda n: Target(n, "", 1).name)], TargetSettings] = {}
    suites: dict[Annotated[str, _checked(_suite_name)], SuiteSettings] = {}
    # `FamilyRegistry` checks these, since a runner that has no Pydantic must read them too.
    families: dict[str, Any] = Field(default={}, description="Your own kernels and programs.")


def read_settings(path: Path | None) -> tuple[Settings, FamilyRegistry]:
    """Return the checked settings, and the families that they define. No file gives defaults."""
    if path is None:
        return Settings(), FamilyRegistry(None)
    file = SettingsFile.read(path, unicode_only=False)
    families = FamilyRegistry(file)
    _ = families.providers  # checks each [families.NAME] table now, before any work starts
    try:
        settings = Settings.model_validate(file.tables)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in map(str, first["loc"]) if "[" not in part)
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        if first["type"] == "extra_forbidden":
            cause = "There is no such setting"
        raise TilewrightError(f"{path}: {key}: {cause}. See docs/reference/settings.md.") from error
    for key, names in (
        ("sampling.max_builds", settings.sampling.max_builds),
        ("schedule.families", settings.schedule.families),
    ):
        for name in names:
            if name not in families:
                raise TilewrightError(
                    f"{path}: {key}: {unknown_name_error('family', name, families)}"
                )
    return settings, families
