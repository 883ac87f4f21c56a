"""What a run is configured with. The fields are those of the commands' flags."""

from pathlib import Path

import dagster as dg

from tilewright.assets.partitions import split_day_key
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.warehouse.home import Home
from tilewright.workflows.daily.resolve import RunOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.project import Project


class ProjectResource(dg.ConfigurableResource[Project]):
    home: str

    def open(self) -> Project:
        return Project.open(Home(Path(self.home)))


class RunOptionsResource(dg.ConfigurableResource[RunOptions]):
    tier: str = "smoke"
    suites: list[str] = []  # noqa: RUF012
    op: str | None = None
    family: str | None = None
    dtype: str | None = None
    layout: str | None = None
    seed: int = 0
    op_weights: str | None = None
    op_caps: dict[str, int] = {}  # noqa: RUF012
    max_builds: int | None = None
    max_problem_ms: float | None = None
    guided_rounds: int | None = None
    replay: str | None = None

    def day(self, place: ProjectResource, partition_key: str) -> DailyRun:
        project = place.open()
        date, target = split_day_key(partition_key)
        request = RunOptions(**self.model_dump())
        return DailyRun(project, project.target(target), date, request, local=True)


class TimingConfig(dg.Config):
    timeout: float = Timeouts.timeout_s
    build_timeout: float = Timeouts.build_timeout_s
    max_minutes: float | None = None


class PolicyConfig(dg.Config):
    defaults: dict[str, str] = {}  # noqa: RUF012  # family -> the config in use today, as JSON
