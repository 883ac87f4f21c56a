import shutil
from pathlib import Path

import pytest

from tests.gpu_runner.cases import ROOT

_VARIED = '\n[families.varied]\nkind = "triton"\ndescription = "varied.py"\n'


def _copy_project(folder):
    """Copy the examples into `folder`, and add one more family."""
    for source in (ROOT / "examples" / "own_kernels", Path(__file__).with_name("kernels")):
        shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    with (folder / "tilewright.toml").open("a") as settings:
        settings.write(_VARIED)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(_copy_project(tmp_path))
    return tmp_path


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    return _copy_project(tmp_path_factory.mktemp("project"))
