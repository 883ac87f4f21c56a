import pytest

from tilewright.core.targets import BUILT_IN_TARGETS, find_target
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.warehouse.assign_targets import assign_targets


@pytest.fixture
def read(write):
    def read(*lines, name="renamed.txt", ignore=(), **defaults):
        text = "\n".join(lines).rstrip("\n") + "\n"
        return read_results(write(text, name), ReadOptions(**defaults), ignore)

    return read


@pytest.fixture
def with_targets():
    """Reads a file and assigns its rows to targets, as an import does."""

    def with_targets(path, target=None):
        results = read_results(path, ReadOptions())
        return assign_targets(results, target and find_target(target), BUILT_IN_TARGETS)[0]

    return with_targets
