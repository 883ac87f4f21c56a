import pytest

from tests.warehouse.made_up import load_of
from tilewright.warehouse import schema, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import ImportOverrides, read_load
from tilewright.warehouse.reading import connect_readonly


@pytest.fixture(autouse=True)
def _no_column_comments(monkeypatch):
    """They are half the cost of a new home. One made by a wider fixture still has them."""
    monkeypatch.setattr(schema, "comment_on_columns", lambda _: None)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "it's [a] home")


@pytest.fixture
def load(tmp_path):
    def read(text, name="results.csv", **labels):
        (tmp_path / name).write_text(text)
        return read_load(tmp_path / name, ImportOverrides(**labels))

    return read


@pytest.fixture
def add(home, load):
    return lambda text, **labels: store.add_loads(home, [load(text, **labels).rows])


@pytest.fixture
def keep(home):
    """Store made-up rows as one load, and give its id."""
    return lambda *rows: store.add_loads(home, [load_of(*rows)])["load_id"].first()


@pytest.fixture
def ask(home):
    def query(sql):
        with connect_readonly(home) as connection:
            return connection.execute(sql).fetchall()

    return query
