import pytest

from tests.fleet.servers import running_redis


@pytest.fixture
def redis(tmp_path_factory):
    with running_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server
