"""Damaged files, full disks and the leftovers of killed writers."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import tilewright
from tests.support import toy_shapes, toy_table
from tilewright.cli import main
from tilewright.core import files
from tilewright.core.errors import DiskFullError, TilewrightError
from tilewright.warehouse import record, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import read_load
from tilewright.workflows import doctor

TOTAL = "SELECT count(*) AS rows, round(sum(time_us), 3) AS us FROM results"


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    toy_table(toy_shapes(4)).write_parquet(folder / "toy.parquet")
    store.add_loads(Home(folder / "home"), [read_load(folder / "toy.parquet").rows])
    return tilewright.Workspace(folder / "home")


@pytest.fixture
def home(intact, tmp_path):
    return Home(shutil.copytree(intact.path, tmp_path / "home", symlinks=True))


@pytest.fixture
def record_file(home):
    [name] = record.list_files(home)
    return home.record / name


def findings(home):
    return [(finding.status, finding.detail) for finding in doctor._warehouse(home)]


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return damaged


def damage_blocks(home):
    """Flip a bit in every block of every snapshot. The file's header and size stay the same."""
    for path in home.snapshots.glob("*.duckdb"):
        data = bytearray(path.read_bytes())
        for offset in range(3 * 4096 + 100, len(data), 1 << 18):
            data[offset] ^= 1
        path.chmod(0o644)
        path.write_bytes(data)


def test_no_flipped_bit_of_the_record_is_read_as_data(home, record_file):
    data, [name] = record_file.read_bytes(), record.list_files(home)
    for bit in random.Random(0).sample(range(8 * len(data)), 100):
        record_file.write_bytes(flipped(data, bit))
        with pytest.raises(TilewrightError, match="is damaged"):
            record.read(home, name)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_doctor_and_rebuild_name_a_truncated_file_and_the_cure_works(
    intact, home, record_file, has_checksum
):
    record_file.write_bytes(record_file.read_bytes()[:500])
    if not has_checksum:
        Path(f"{record_file}.sha256").unlink()
    store.add_decision(home, "accept", [{"id": "x"}])
    [(status, detail)] = findings(home)
    assert status == "broken"
    assert f"{record_file} is damaged" in detail
    with pytest.raises(TilewrightError, match=f"{record_file.name} is damaged.*backup"):
        store.rebuild(home)
    assert tilewright.Workspace(home.root).sql(TOTAL).equals(intact.sql(TOTAL))

    record_file.unlink()
    store.rebuild(home)
    assert findings(home)[0][0] == "ok"


def test_doctor_names_a_file_that_has_gone(home, record_file):
    record_file.unlink()
    [(status, detail)] = findings(home)
    assert (status, detail.split()[:3]) == ("broken", [str(record_file), "is", "missing."])


def test_an_older_record_gets_checksums_that_sha256sum_accepts(home, record_file):
    Path(f"{record_file}.sha256").unlink()
    shutil.rmtree(home.snapshots)
    tilewright.Workspace(home.root).sql(TOTAL)
    command = ["sha256sum", "--check", f"{record_file.name}.sha256"]
    assert subprocess.run(command, cwd=record_file.parent, capture_output=True).returncode == 0


@pytest.mark.parametrize("reader", ["api", "command", "doctor", "writer"])
def test_a_damaged_database_is_built_again_by_itself(intact, home, reader):
    damage_blocks(home)
    damaged = home.database.resolve()
    if reader == "api":
        assert tilewright.Workspace(home.root).sql(TOTAL).equals(intact.sql(TOTAL))
    elif reader == "doctor":
        assert findings(home)[0][0] == "ok"
    elif reader == "writer":
        store.add_decision(home, "accept", [{"id": "x"}])
    else:
        result = CliRunner(env={"TILEWRIGHT_HOME": str(home.root)}).invoke(main, ["regressions"])
        assert result.exit_code == 0, result.output
    assert home.database.resolve() != damaged


def test_a_damaged_description_of_the_database_is_replaced(intact, home):
    description = home.database.resolve().with_suffix(".json")
    description.write_text(description.read_text().replace('"seal"', '"real"'))
    assert tilewright.Workspace(home.root).sql(TOTAL).equals(intact.sql(TOTAL))


def test_only_the_part_files_of_dead_writers_are_removed(home):
    dead = 2**22 + 1  # above Linux's highest process id
    abandoned = [f".report.html.{dead}.part", f"runs/cpu/2026-01-05/.plan.json.{dead}.part"]
    kept = [f"models/cpu/.a.json.{os.getpid()}.part", f"inbox/.upload.csv.{dead}.part"]
    for name in abandoned + kept:
        (home.root / name).parent.mkdir(parents=True, exist_ok=True)
        (home.root / name).touch()
    store.add_decision(home, "accept", [{"id": "x"}])
    assert {*home.root.rglob("*.part")} == {home.root / name for name in kept}


def test_a_full_disk_is_named_with_the_path(tmp_path):
    message = f"The disk is full, so {(path := tmp_path / 'out')} cannot be written"
    with (
        pytest.raises(DiskFullError, match=message) as raised,
        files.atomic_write(path),
    ):
        Path("/dev/full").write_text("x")
    assert raised.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())


def test_sqlites_full_disk_is_found_among_an_errors_causes(tmp_path):
    database = sqlite3.connect(":memory:")
    database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError) as raised:
        database.execute("CREATE TABLE runs (id)")
    wrapper = RuntimeError("Dagster failed")
    assert files.disk_full_error(wrapper, tmp_path) is None
    wrapper.__cause__ = raised.value
    assert f"The disk is full, so {tmp_path}" in str(files.disk_full_error(wrapper, tmp_path))
