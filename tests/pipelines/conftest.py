import json
import os
import shlex
import shutil
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.learning.learner import ensemble
from tilewright.pipelines import launch

_make_instance = launch._make_instance


@cache
def _first_instance():
    _make_instance(folder := Path(os.environ["TILEWRIGHT_CACHE"], "dagster"))
    return folder


def _copy_instance(folder):
    shutil.copytree(_first_instance(), folder)


class Cli:
    """The command line, in this process and in a folder of the test's own.

    What is slow in a new home, and tested elsewhere, is cut short.
    """

    learns_well = False

    def __init__(self, folder):
        self.folder, self.home = folder, folder / ".tilewright"

    def __call__(self, line, status=0):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.delenv("TILEWRIGHT_HOME")
            patch.setattr(launch, "_make_instance", _copy_instance)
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
        """What is stored, less Dagster's log of runs and the scratch folder."""
        folders = ("record", "snapshots", "runs", "models", "exports")
        paths = (path for name in folders for path in (self.home / name).rglob("*"))
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(scope="module")
def module_cli(tmp_path_factory):
    return Cli(tmp_path_factory.mktemp("cli"))
