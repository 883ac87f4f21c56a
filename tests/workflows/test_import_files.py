"""What an import makes of files in the shape of real ones, which are kept in inputs/."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import peak_tflops
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.shapes import read_shapes
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import apply_overrides
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.imports import staging
from tilewright.workflows.imports.inbox import inbox_folder, inbox_imports
from tilewright.workflows.imports.read_files import ImportOptions, preview_import, read_import
from tilewright.workflows.imports.summary import ImportTally
from tilewright.workflows.imports.withdraw import find_loads
from tilewright.workflows.project import Project

INPUTS = Path(__file__).parent / "inputs"
THREE_DEVICES = (
    "device,m,n,k,time_us\nMI300X,64,64,64,8\nMI325X,64,64,64,7\nH100,64,64,64,6\nH100,8,8,8,5\n"
)


@pytest.fixture
def labelled(project):
    """Reads one file and gives its rows their targets, without the slow validation."""

    def labelled(path, target=None):
        overrides = ImportOptions([], target=target).overrides(project)
        return apply_overrides(
            read_results(path, ReadOptions()), overrides, project.known_targets()
        )

    return labelled


def write(text, name="a.csv"):
    Path(name).write_text(text)
    return Path(name)


def load(project, *paths, **options):
    tally = ImportTally()
    return list(read_import(project, ImportOptions(list(map(str, paths)), **options), tally)), tally


@pytest.mark.parametrize(
    ("pattern", "target", "columns", "expected"),
    [
        ("flydsl-tile/*", None, "tile_m tile_n tile_k", [(16, 64, 512), (128, 128, 256)]),
        ("ok-column/*", "MI300X", "status time_us", [("ok", 21), ("wrong", 9)]),
        ("compute-type/*", "MI100", "config", [("{}",), ('{"compute_type":"fp16"}',)]),
        ("rdna-find-db/*", None, "target time_us", [("gfx1100_96", 840)]),
        ("rdna-find-db/*", "RX 7900 XTX", "target time_us", [("gfx1100_96", 840)]),
        ("untimed-rows/*", None, "time_us", [(us,) for us in range(9, 17)]),
        ("inf-times/*", "MI300X", "status", [("ok",)] * 8 + [("crashed",)] * 12),
        ("transpose-columns/a_b*", "MI300X", "layout batch", [("crc", 1), ("rcc", 1)]),
        ("transpose-columns/ta*", "MI300X", "layout config", [("crc", "{}"), ("rcc", "{}")]),
        ("miopen-driver/*", "MI300X", "op time_us", [("conv_bwd_weight", 125)]),
        ("one-time-column/*", "MI300X", "time_us", [(80,)]),
    ],
    ids=lambda value: value if isinstance(value, str) and "/" in value else "",
)  # fmt: skip
def test_values(labelled, pattern, target, columns, expected):
    (path,) = INPUTS.glob(pattern)
    frame = labelled(path, target).frame
    assert frame.select(columns.split()).rows() == expected
    assert frame["fault"].is_null().all()


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("total-row", ["bf16:rcr:16x3072x1024", "bf16:rcr:16x1024x1024"]),
        ("tunableop-untuned", ["bf16:rcc:3072x40x1024", "fp16:ccc:512x80x2048:bias"]),
        ("aiter-log-dtype", ["bf16:rcr:24x256x512:batch=8"]),
        (
            "mixed-fp8-calls",
            ["fp8:rcc:1024x2048x512:out=fp16", "fp8_bf8:rcc:1024x2048x512:out=fp16"],
        ),
    ],
)
def test_suites(folder, expected):
    (path,) = (INPUTS / folder).iterdir()
    entries = read_shapes(path, ReadOptions()).entries
    assert [problem.key.removeprefix("gemm:") for problem, _ in entries] == expected


def test_a_file_with_no_usable_row_does_not_stop_the_others(project):
    loads, tally = load(project, INPUTS / "all-passed-over")
    staging.stage(project.home, "run", loads, tally.tails)
    assert pl.concat(loads)["time_us"].to_list() == [12.5]
    assert (tally.passed_over.total(), tally.refusals) == (2, [])


def test_a_tools_other_files_are_passed_over(project):
    Path("cache.blob").write_bytes(b"\x01\0\x02")
    Path("damaged.csv").write_bytes(b"\x01\0\x02")
    _, tally = load(project, INPUTS / "tensile-folder", "cache.blob", "damaged.csv", target="MI100")
    assert (tally.rows, tally.files_passed_over) == (2, 3)
    assert tally.refusals == ["damaged.csv is not a text file. Give CSV, JSON Lines or Parquet."]


def test_a_speed_beyond_the_devices_peak_is_quarantined(project):
    [rows], _ = load(project, INPUTS / "impossible-speed", target="gfx1030_72")
    too_fast, good = rows["quarantine_reason"]
    assert "beyond the device's peak" in too_fast and good is None


@pytest.mark.parametrize("arch", ["gfx803", "gfx1010", "gfx1032", "gfx1102", "gfx1151", "sm_89"])
def test_every_generation_has_a_peak(arch):
    assert peak_tflops(arch, 40, "fp16") < 120


def test_a_file_of_two_models_is_split(project, caplog):
    [rows], _ = load(project, INPUTS / "two-models")
    assert rows["target"].to_list() == ["gfx942", "gfx942", "mi325x", "mi325x"]
    assert "mixes" not in caplog.text


def test_a_target_keeps_a_model_that_it_holds_and_says_if_it_then_mixes_two(project, caplog):
    file = write("gpu,m,n,k,us\nAMD Instinct MI325X,8,8,8,5\n")
    store.add_loads(project.home, load(project, file, target="gfx942")[0])
    assert preview_import(project, ImportOptions([str(file)])).timings == 0
    assert project.target("MI325X").name == "gfx942"
    assert project.target("gfx942").admits("AMD Instinct MI325X", "gfx942", 304)
    assert "mixes" not in caplog.text
    load(project, write("m,n,k,us\n8,8,8,5\n", "mi300x.csv"))
    assert "mixes the timings of MI300X and MI325X" in caplog.text


@pytest.mark.parametrize(
    ("name", "columns", "cells", "flag", "target"),
    [
        ("a.csv", "target,device", "h100,NVIDIA H200", None, "h200"),
        ("a.csv", "target", "h200", None, "h200"),
        ("a.csv", "target", "h100", "H200", "h200"),
        ("a.csv", "arch,cus", "sm_90,132", "GH200", "gh200"),
        ("a.csv", "arch", "MI355X", None, "mi355x"),
        ("mi325x.csv", "arch", "gfx942", None, "mi325x"),
        ("mi325x.csv", "arch,cus", "gfx942,304", None, "gfx942"),
        ("h100_h200_w64.csv", "host", "a", None, "h100"),
    ],
)
def test_each_model_has_its_own_target(labelled, name, columns, cells, flag, target):
    results = labelled(write(f"{columns},m,n,k,us\n{cells},8,8,8,5\n", name), flag)
    assert results.frame["target"].to_list() == [target]


def test_one_model_is_not_stored_as_another(labelled):
    with pytest.raises(TilewrightError, match=r"from h200 .*Leave out --target, or give h200"):
        labelled(write("device,m,n,k,us\nNVIDIA H200,8,8,8,5\n"), "h100")


@pytest.mark.parametrize(
    ("target", "times", "left"),
    [
        ("h100", [6, 5], {"MI300X": 1, "MI325X": 1}),
        ("gfx942", [8], {"H100": 2, "MI325X": 1}),
        ("MI325X", [7], {"H100": 2, "MI300X": 1}),
    ],
)
def test_a_target_takes_its_own_rows(labelled, target, times, left):
    results = labelled(write(THREE_DEVICES), target)
    assert results.frame["time_us"].to_list() == times
    assert results.omitted == {
        f"rows of {device}, which need another --target": count for device, count in left.items()
    }


def test_a_file_with_no_row_of_the_target_is_refused(labelled):
    with pytest.raises(TilewrightError, match="line 2: It is from gfx942"):
        labelled(write(THREE_DEVICES), "MI100")


@pytest.mark.parametrize(
    ("columns", "cells", "target"),
    [
        ("gfx,cus", "gfx1100,48", None),
        ("gfx,cus", "gfx1100,96", None),
        ("cus", "48", "RX 7900 XTX"),
    ],
)
def test_rdna_may_count_pairs_of_cus(labelled, columns, cells, target):
    results = labelled(write(f"{columns},m,n,k,us\n{cells},8,8,8,5\n"), target)
    assert results.frame["target"].to_list() == ["gfx1100_96"]


def test_the_inbox_takes_the_options_of_a_files_pattern(project):
    write('[imports.tables."norm*"]\nop = "norm"\ndims = ["rows"]\n', "tilewright.toml")
    project = Project.open(project.home)
    paths = [inbox_folder(project) / name for name in ("h200/norm.csv", "a.log", "norms/a.csv")]
    named, other = inbox_imports(project, paths)
    assert named == ImportOptions([str(paths[0]), str(paths[2])], op="norm", dims=["rows"])
    assert other == ImportOptions([str(paths[1])])


def test_a_branch_is_stored_apart_and_never_replaces_a_load_of_main(project):
    def store_file(text, **options):
        loads, tally = load(project, write(text), target="MI300X", **options)
        staging.stage(project.home, "run", loads, tally.tails)
        staging.store_staged(project.home, "run")

    store_file("m,n,k,us\n8,8,8,12", branch="main")
    store_file("m,n,k,us\n8,8,8,125\n", branch="pr-1")  # as if its last line had grown
    with connect_readonly(project.home) as connection:
        assert connection.sql("SELECT time_us FROM results").fetchall() == [(12,)]
        rows = connection.sql("SELECT branch, time_us FROM branch_results").fetchall()
    assert rows == [("pr-1", 125)]


def test_a_backfill_sums_up_in_place_of_describing_each_file(project, caplog):
    caplog.set_level("INFO", "tilewright")
    paths = [str(write("m,n,k,time_us\n8,8,8,5\n", f"2026-03-0{day}.csv")) for day in (1, 2, 3)]
    options = ImportOptions(paths, target="MI300X", dates=["2026-03-01", "2026-03-31"])
    summary = preview_import(project, options)
    assert not caplog.text
    assert "Read 6 rows in 6 files" in str(summary + summary)
    assert "In 6 files: Where it gives no dtype, fp16 is assumed." in str(summary + summary)


def test_withdraw_finds_files_that_moved_with_the_home(tmp_path, monkeypatch):
    old, new = tmp_path / "old", tmp_path / "elsewhere" / "new"
    files = ["logs/a.csv", "a.csv", "home/inbox/a.csv"]
    for size, name in enumerate(files, 1):
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).write_text(json.dumps({"m": size, "n": 8, "k": 8, "time_us": 5}) + "\n")
    project = Project.open(Home(old / "home"))
    store.add_loads(project.home, load(project, *(old / f for f in files), target="MI300X")[0])
    new.parent.mkdir()
    shutil.move(old, new)
    monkeypatch.chdir(new)

    def sources(name):
        return find_loads(Home(new / "home"), [name])["source"].to_list()

    assert sources("logs") == sources("logs/a.csv") == [f"{old}/logs/a.csv"]
    assert sources("home/inbox/a.csv") == [f"{old}/home/inbox/a.csv"]
    assert sources("a.csv") == [f"{old}/a.csv"]
    with pytest.raises(TilewrightError, match="Nothing that is stored came from"):
        sources("other/a.csv")
