import datetime as dt
import json
import shlex

import dagster as dg
import pytest
from click.testing import CliRunner

from tests.support import quick_training
from tilewright.cli import main
from tilewright.pipelines import launch
from tilewright.pipelines.definitions import build_definitions


def tick_schedule(project):
    """Return the run requests of a tick of the schedule `daily`, now."""
    definitions, now = build_definitions(project), dt.datetime.now(dt.UTC)
    with dg.DagsterInstance.from_config(str(launch.instance_folder(project.home))) as instance:
        repository = definitions.get_repository_def()
        with dg.build_schedule_context(instance, now, repository_def=repository) as context:
            return definitions.resolve_schedule_def("daily").evaluate_tick(context).run_requests


class Cli:
    """Runs the command line in this process, in a folder of the test's own.

    Models get few training steps, unless `learns_well` is set.
    """

    learns_well = False

    def __init__(self, folder):
        self.folder, self.home = folder, folder / ".tilewright"

    def __call__(self, line, status=0):
        steps = 600 if self.learns_well else 40
        with pytest.MonkeyPatch.context() as patch, quick_training(steps):
            patch.chdir(self.folder)
            patch.delenv("TILEWRIGHT_HOME")
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def rows(self, line):
        return json.loads(self(f"{line} --format json").stdout)

    def sql(self, query):
        return [tuple(row.values()) for row in self.rows(f"sql {shlex.quote(query)}")]

    def state(self):
        """Return when each stored file changed, apart from Dagster's and scratch files."""
        folders = ("record", "snapshots", "runs", "models", "exports")
        paths = (path for name in folders for path in (self.home / name).rglob("*"))
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(scope="module")
def module_cli(tmp_path_factory):
    return Cli(tmp_path_factory.mktemp("cli"))
