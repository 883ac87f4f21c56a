import pytest

from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open(Home(tmp_path / "home"))
