"""No test touches the user's own home, settings or build cache."""

import gc

import pytest
from hypothesis import settings

from tilewright.core.log import log_to_stderr

gc.set_threshold(200_000, 20, 100)  # as the command line does
log_to_stderr()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TILEWRIGHT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILEWRIGHT_LOCKS", str(tmp_path_factory.mktemp("locks")))
        for name in ("TILEWRIGHT_WEBHOOK_URL", "TILEWRIGHT_BROKER_URL"):
            patch.delenv(name, raising=False)
        yield
