import json
import shlex
import shutil

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.learning.learner import ensemble
from tilewright.pipelines import launch


@pytest.fixture(scope="session", autouse=True)
def _copy_dagster_instances(tmp_path_factory):
    """Give each new home a copy of the first one's Dagster instance, which is slow to make."""
    make_instance, first = launch._make_instance, tmp_path_factory.mktemp("dagster") / "instance"

    def copy_instance(folder):
        if not first.exists():
            make_instance(first)
        shutil.copytree(first, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "_make_instance", copy_instance)
        yield


class Cli:
    """Runs the command line in this process, in a folder of the test's own.

    Models get few training steps, unless `learns_well` is set.
    """

    learns_well = False

    def __init__(self, folder):
        self.folder, self.home = folder, folder / ".tilewright"

    def __call__(self, line, status=0):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.delenv("TILEWRIGHT_HOME")
            if not self.learns_well:
                patch.setattr(ensemble, "_MIN_STEPS", 40)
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
