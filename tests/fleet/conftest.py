import shutil

import pytest

from tests.fleet.servers import Redis


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    pytest.importorskip("celery", reason="the fleet's tests need Celery, from the fleet extra")
    for program in ("redis-server", "openssl"):
        if not shutil.which(program):
            pytest.skip(f"the fleet's tests need {program} on the PATH")
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()
