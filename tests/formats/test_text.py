import sys

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.text import read_lines

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
TEXTS = {
    "short": "m,n,k,µs\n1,2,3,4\n",
    "symbols": "BM;m;n;k;Time (µs);notes\r\n1;2;3;4;5,5;Größe ±3 °C, 5 €, 8\u00d78\r\n",
    "late": "m,n,k,us,notes\n" + "1,2,3,4,plain\n" * 20_000 + "1,2,3,4,café\n",
}


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("name", TEXTS)
def test_every_encoding_gives_the_same_text(write, name, encoding):
    assert "".join(read_lines(write(TEXTS[name].encode(encoding)))) == TEXTS[name]


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_needs_no_library(write, monkeypatch, encoding):
    monkeypatch.setitem(sys.modules, "chardet", None)
    text = 'name = "Größe \u03bc"\n'
    assert list(read_lines(write(text.encode(encoding)), unicode_only=True)) == [text]


@pytest.mark.parametrize(
    "content",
    [
        b"\x1b[32mm,n,k\x1b[0m\n1,2,3\n",
        b"\0" * 600 + b"m,n,k\n1,2,3\n",
        "m,n,k\n".encode("utf-8-sig") + "1,2,3\n".encode("utf-8-sig"),
    ],
    ids=["colours", "rotated", "concatenated"],
)
def test_stray_marks_are_removed(write, content):
    assert list(read_lines(write(content))) == ["m,n,k\n", "1,2,3\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_cut_inside_a_character_keeps_its_whole_lines(write, encoding):
    content = "m,n,k,Time (\u03bcs)\n1,2,3,4\né".encode(encoding)[:-1]
    assert list(read_lines(write(content)))[:2] == ["m,n,k,Time (\u03bcs)\n", "1,2,3,4\n"]


@pytest.mark.parametrize(
    "content",
    [
        "m,n,k,Time (\ufffds)\n1,2,3,4\n".encode(),
        "m,n,k,Time (µs),x\n1,2,3,4,".encode() + b"\xe9\n",
    ],
    ids=["replaced", "two_encodings"],
)
def test_a_garbled_unit_is_never_read_as_seconds(write, content):
    with pytest.raises(TilewrightError, match="--map time_ms="):
        read_results(write(content), ReadOptions())
