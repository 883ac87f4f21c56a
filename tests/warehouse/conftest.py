import pytest

from tests.warehouse.made_up import load_of
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import ImportOverrides, read_load
from tilewright.warehouse.reading import connect_readonly


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "it's [a] home")


@pytest.fixture
def load(tmp_path):
    def read(text, name="results.csv", **overrides):
        (tmp_path / name).write_text(text)
        return read_load(tmp_path / name, ImportOverrides(**overrides))

    return read


@pytest.fixture
def store_rows(home):
    """Return a function that stores made-up rows as one load, and returns its id."""
    return lambda *rows: store.add_loads(home, [load_of(*rows)])["load_id"].first()


@pytest.fixture
def query_rows(home):
    def query(sql):
        with connect_readonly(home) as connection:
            return connection.execute(sql).fetchall()

    return query
