"""`tilewright.toml`. Everything in it is optional, and so is the file."""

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
from tilewright.core.ops import parse_op
from tilewright.core.targets import Target
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.settings_file import SETTINGS_NAME as SETTINGS_NAME
from tilewright.gpu_runner.settings_file import read_toml
from tilewright.sampling.budget import parse_tier

T = TypeVar("T")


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
    arch: str | None = None  # a built-in target needs neither this nor the count
    cu_count: int | None = Field(default=None, gt=0, lt=2**20)
    fleet: bool = False
    launcher: list[str] = []

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.arch is None) != (self.cu_count is None):
            raise ValueError("Give both arch and cu_count")
        if self.fleet and self.launcher:
            raise ValueError("Give fleet or launcher, not both")
        return self


class ImportSettings(_Section):
    inbox: str | None = None  # default: inbox/ in the home


class RegressionSettings(_Section):
    webhook: str | None = None


class SamplingSettings(_Section):
    suites: list[str] = []
    guided_rounds: int | None = Field(default=None, ge=0, le=20)
    op_caps: dict[Annotated[str, _checked(parse_op)], Annotated[int, Field(ge=0)]] = {}
    max_builds: dict[Annotated[str, AfterValidator(str.lower)], PositiveInt] = {}


class ScheduleSettings(_Section):
    hour: int = Field(default=2, ge=0, le=23)
    timezone: Annotated[str, _checked(_timezone)] = "UTC"
    tier: Annotated[str, _checked(lambda text: parse_tier(text).name)] | PositiveInt = "daily"
    targets: list[str] = []  # empty is this machine's device


class Settings(_Section):
    version: Literal[1] = 1
    sampling: SamplingSettings = SamplingSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    imports: ImportSettings = ImportSettings()
    regressions: RegressionSettings = RegressionSettings()
    targets: dict[Annotated[str, _checked(lambda n: Target(n, "", 1).name)], TargetSettings] = {}
    families: dict[str, Any] = {}  # `FamilyRegistry` reads these, since a bare runner must too


def read_settings(path: Path) -> Settings:
    families = FamilyRegistry(path)
    try:
        settings = Settings.model_validate(read_toml(path)[0])
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in map(str, fault["loc"]) if "[" not in part)
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if fault["type"] == "extra_forbidden":
            cause = "There is no such setting"
        raise TilewrightError(f"{path}: {key}: {cause}. See docs/settings.md.") from error
    for name in settings.sampling.max_builds:
        if name not in families:
            stranger = unknown_name_error("family", name, families)
            raise TilewrightError(f"{path}: sampling.max_builds: {stranger}")
    return settings
