import pytest

from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results


@pytest.fixture
def read(write):
    def read(*lines, name="renamed.txt", ignore=(), **defaults):
        text = "\n".join(lines).rstrip("\n") + "\n"
        return read_results(write(text, name), ReadOptions(**defaults), ignore)

    return read
