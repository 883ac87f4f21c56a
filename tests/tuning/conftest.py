"""Lets the decorator's tests run in Triton's interpreter, with or without a pretended GPU."""

from types import SimpleNamespace

import pytest

from tilewright.tuning import settings


@pytest.fixture
def warnings_given(monkeypatch, tmp_path):
    """Gives a test its own folder, cache and settings, and the list of the warnings logged."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(settings.CACHE, str(tmp_path / "cache"))
    for name in (settings.TIMING, settings.POLICY, settings.SYNC_RANKS):
        monkeypatch.delenv(name, raising=False)
    given = []
    monkeypatch.setattr(settings, "_warned", set())
    monkeypatch.setattr(settings, "log", SimpleNamespace(warning=given.append))
    return given


@pytest.fixture
def patch(monkeypatch):
    """Gives `tilewright.patch`, and undoes it after the test."""
    from triton.runtime import Autotuner

    from tilewright.tuning import autotuner, patching

    for name in autotuner.OVERRIDES:
        monkeypatch.setattr(Autotuner, name, vars(Autotuner).get(name), raising=False)
    monkeypatch.setattr(Autotuner, "__init_subclass__", classmethod(lambda _: None))
    return patching.patch


@pytest.fixture
def gpu(monkeypatch, warnings_given):
    """Pretends that the interpreter is an H100, whose times are `gpu.cost(arguments)`."""
    from tests.tuning.pretended_device import pretend_gpu

    return pretend_gpu(monkeypatch)
