import bz2
import contextlib
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import polars as pl
import pyarrow as pa
import pytest

from tests.formats.test_mangled import mangled
from tilewright.core.errors import TilewrightError
from tilewright.formats import sources
from tilewright.formats.file_listing import list_files, unpack_archive
from tilewright.formats.tables import read_table
from tilewright.formats.text import read_lines

TEXT = b"m,n,k,time_us\n8,8,8,1\n"
PACKERS = {
    "plain": bytes,
    "gz": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def tar(*members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def zipped(*members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in members:
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@pytest.fixture
def contents(write, tmp_path):
    def contents(data):
        with unpack_archive(write(data, "a")) as files:
            texts = {str(file): "".join(read_lines(file)).encode() for file in files}
        return {name.removeprefix(f"{tmp_path}/"): text for name, text in texts.items()}

    return contents


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_files_and_archives_in_any_packing(contents, pack):
    assert contents(pack(TEXT)) == {"a": TEXT}
    inner = zipped(("x.csv", TEXT), ("__MACOSX/._x.csv", b"\0"))
    assert contents(pack(tar(("./d/y.csv", pack(TEXT)), ("d/in.zip", inner)))) == {
        "a/d/in.zip/x.csv": TEXT,
        "a/d/y.csv": TEXT,
    }


@pytest.mark.parametrize("pack", list(PACKERS.values())[1:], ids=list(PACKERS)[1:])
def test_a_stream_that_is_cut_short_is_refused(contents, pack):
    with pytest.raises(TilewrightError, match="Cannot read"):
        contents(pack(TEXT * 50)[:-5])


def test_a_tar_that_is_cut_between_members_is_refused(contents):
    with pytest.raises(TilewrightError, match="cut short"):
        contents(tar(("x", TEXT), ("y", TEXT))[:1100])


def test_the_ratio_is_that_of_the_whole_archive(contents, monkeypatch):
    monkeypatch.setattr(sources, "_ALWAYS_ALLOWED_BYTES", 2**16)
    members = ("a", b"x" * 2**22), ("b", random.Random(1).randbytes(20_000).hex().encode())
    assert len(contents(gzip.compress(tar(*members)))) == 2


def test_a_damaged_inner_archive_is_one_bad_member(write):
    inner = tar(("x", TEXT), ("y", TEXT))[:1100]
    with unpack_archive(write(tar(("a.tar", inner), ("b.csv", TEXT)))) as (damaged, sound):
        assert len(list(read_lines(sound))) == 2
        with pytest.raises(TilewrightError, match=r"a\.tar is a tar archive"):
            list(read_lines(damaged))


def test_a_member_finds_its_siblings(write):
    with unpack_archive(write(tar(("d/x.dat", TEXT), ("d/specs.txt", b"gfx942\n")))) as (_, member):
        assert list(read_lines(member.with_name("specs.txt"))) == ["gfx942\n"]
        assert not member.with_name("absent").is_file()


def test_names_and_links_write_nothing_and_lose_nothing(contents, tmp_path):
    members = ("../up", b"1"), (f"{tmp_path}/abs", b"2"), ("link", str(tmp_path)), ("up", b"3")
    assert sorted(contents(tar(*members, ("link/through", b"4"))).values()) == b"1 2 3 4".split()
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert not (tmp_path.parent / "up").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"\n" * 2**20), "unpacks to over"),
        (zipped(("x", b"\n" * 2**20)), "unpacks to over"),
        (zipped(("x", zipped(*((name, b"\n" * 60_000) for name in "ab")))), "unpacks to over"),
        (tar(("a", tar(("b", tar(("c", tar(("d", TEXT)))))))), "nested 3 deep"),
        (tar(*((name, TEXT) for name in "abcdef")), "over 5 files"),
        (b"a\n" + b"x" * 101, "line 2 has over 100 characters"),
        (zipped(("[Content_Types].xml", b"")), "Save the table as CSV"),
    ],
    ids=range(7),
)
def test_limits(contents, monkeypatch, data, message):
    limits = {"_ALWAYS_ALLOWED_BYTES": 2**16, "MAX_ARCHIVE_MEMBERS": 5, "MAX_LINE_LENGTH": 100}
    for name, value in limits.items():
        monkeypatch.setattr(sources, name, value)
    with pytest.raises(TilewrightError, match=message):
        contents(data)


@pytest.mark.parametrize("kind", [*PACKERS, "zip"])
def test_a_mangled_archive_gives_a_result_or_a_message(contents, kind):
    members, rng = (("x.csv", TEXT), ("d/y.gz", PACKERS["gz"](TEXT))), random.Random(kind)
    data = zipped(*members) if kind == "zip" else PACKERS[kind](tar(*members)[:2560])
    for _ in range(40):
        with contextlib.suppress(TilewrightError):
            assert all(name.startswith("a") for name in contents(mangled(data, rng)))


def test_parquet_is_held_to_the_limits_too(tmp_path):
    pl.select(m=pl.repeat(8, 2**25, dtype=pl.Int8)).write_parquet(tmp_path / "a")
    with pytest.raises(TilewrightError, match="unpacks to over"):
        read_table(tmp_path / "a", any, "m")


def test_a_folder_is_walked_once_and_without_the_home(tmp_path):
    for name in ("d/x.csv", "d/.hidden", ".git/y", "home/z"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "d/loop").symlink_to(tmp_path)
    assert list(list_files(tmp_path, but=tmp_path / "home")) == [tmp_path / "d/x.csv"]
