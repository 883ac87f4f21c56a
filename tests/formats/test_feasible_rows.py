import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tilewright.core.errors import TilewrightError
from tilewright.formats.feasible_rows import read_feasible_rows

ROWS = pl.DataFrame(
    {
        "Tile M": [64, 1024],
        "alpha": [0.5, 2.0],
        "padK": [True, False],
        "epilogue": ["None", "relu"],
        "id": ["007", "8"],
    }
)


@pytest.mark.parametrize("writer", ["write_csv", "write_parquet", "write_ndjson", "write_json"])
def test_names_and_types_are_kept(tmp_path, writer):
    getattr(ROWS, writer)(path := tmp_path / "space")
    assert_frame_equal(read_feasible_rows(path), ROWS)


def test_a_spreadsheets_export(write):
    text = (
        "Feasible rows;;;;;\r\n;;;;;\r\n;Tile M;alpha;padK;epilogue;id\r\n"
        "0;64;0,5;TRUE;None;007\r\n1;1 024;2;FALSE;relu;8\r\n"
    )
    assert_frame_equal(read_feasible_rows(write(text)), ROWS)


def test_a_number_past_64_bits_is_a_label(write):
    rows = read_feasible_rows(write(f'[{{"id": 1}}, {{"id": {10**50}}}]'))
    assert rows["id"].to_list() == ["1", str(10**50)]


def test_one_axis(write):
    assert read_feasible_rows(write("tile\n16\n32\n")).to_dicts() == [{"tile": 16}, {"tile": 32}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,\n", "line 3: b has no value"),
        ("a,b\n1,2\n3,#DIV/0!\n", "line 3: b has no value"),
        ("a,b\n1,2\n3,4,5\n", "line 3: 3 cells"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ('[{"a": 1, "b": 2},\n {"a": 3}]', "line 2: b has no value"),
        ('[{"a": 1},\n {"a": }]', "line 2 is not valid JSON"),
        ('[{"a": 1},\n 5]', "line 2: not a JSON object"),
    ],
)
def test_refusals(write, content, message):
    with pytest.raises(TilewrightError, match=message):
        read_feasible_rows(write(content))
