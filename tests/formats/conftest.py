import pytest

from tilewright.formats.problems import ReadOptions
from tilewright.formats.shapes import read_shapes


@pytest.fixture
def write(tmp_path):
    def write(content, name="input.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def suite(write):
    """Reads a suite as its (problem text, weight) pairs and its notices in one string."""

    def suite(content, name="input.txt", **defaults):
        shapes = read_shapes(write(content, name), ReadOptions(**defaults))
        return [(p.key, weight) for p, weight in shapes.entries], " ".join(shapes.notices)

    return suite
