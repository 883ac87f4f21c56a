"""Keeps the tests away from the user's own home, settings and build cache."""

import gc
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from tilewright.core.log import log_to_stderr

gc.set_threshold(200_000, 20, 100)  # as the command line does
log_to_stderr()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    has_gpu = any(Path(node).exists() for node in ("/dev/kfd", "/dev/nvidiactl"))
    if item.get_closest_marker("gpu") and not has_gpu:
        pytest.skip("this machine has no GPU")


@pytest.fixture(scope="session", autouse=True)
def _private_state(tmp_path_factory):
    # The workers of one run share a build cache, which is keyed by content.
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    (cache := run_folder / "build-cache").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TILEWRIGHT_CACHE", str(cache))
        patch.setenv("TILEWRIGHT_LOCKS", str(tmp_path_factory.mktemp("locks")))
        for name in ("TILEWRIGHT_WEBHOOK_URL", "TILEWRIGHT_BROKER_URL"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _copy_dagster_instances(tmp_path_factory):
    """Give each new home a copy of the first one's Dagster instance, which is slow to make."""
    if not find_spec("dagster"):  # a bare GPU host
        yield
        return
    from tilewright.pipelines import launch

    make_instance, first = launch._make_instance, tmp_path_factory.mktemp("dagster") / "instance"

    def copy_instance(folder):
        if not first.exists():
            make_instance(first)
        shutil.copytree(first, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "_make_instance", copy_instance)
        yield
