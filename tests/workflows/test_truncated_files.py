import polars as pl
import pytest

from tilewright.warehouse.home import Home
from tilewright.workflows.imports.truncated_files import FileTail, save_tails

FIRST = "m,n,k,us\n8,8,8,12"


@pytest.mark.parametrize(
    ("later", "reason", "outdated"),
    [
        (FIRST + "3.5\n", None, ["first"]),
        (FIRST, None, []),
        (FIRST + "\n9,9,9,4\n", None, []),
        ("m,n,k,us\n8,8,8,456\n", None, []),  # another run under the same name
        (FIRST + "9,9,9,4\n", "too many cells", []),  # a row added to a line that was whole
    ],
)
def test_only_a_line_that_went_on_outdates_its_load(tmp_path, later, reason, outdated):
    home, path = Home(tmp_path), tmp_path / "a.csv"

    def read(text, reason=None):
        path.write_text(text)
        rows = pl.DataFrame({"source": str(path), "line": 2, "quarantine_reason": reason})
        return FileTail.of(path, "mark").after(home, rows)

    added = pl.DataFrame({"source": str(path), "load_id": "first"})
    save_tails(home, {str(path): read(FIRST)}, added)
    assert read(later, reason).outdated == outdated
