import polars as pl
import pytest

from tilewright.warehouse import loader, loads
from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open(Home(tmp_path / "home"))


@pytest.fixture
def quick_loads(monkeypatch):
    """Skip the steps of a load that are slow, and have tests of their own."""

    def all_valid(frames):
        return [pl.Series("quarantine_reason", [None] * len(frame), pl.String) for frame in frames]

    monkeypatch.setattr(loads, "quarantine_reasons", all_valid)
    monkeypatch.setattr(loader, "update_findings", lambda *_, **__: None)
