import pytest

from flows.workspace import Workspace
from warehouse.home import Home


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace.open(Home(tmp_path / "home"))
