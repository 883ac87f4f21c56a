import datetime as dt

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS, find_target
from tilewright.formats.readers import read_results
from tilewright.warehouse.loads import ImportOverrides, apply_overrides, validate_loads

HEADER = "target,date,m,n,k,split_k,status,time_us\n"
GOOD = "h100,2026-01-05,8,8,64,1,ok,5\n"
BAD_ROWS = {
    "h100,2026-01-05,8,8,64,1,ok,-1": "positive, finite",
    "h100,2026-01-05,8,8,64,1,ok,0": "positive, finite",
    "h100,2026-01-05,8,8,64,1,ok,inf": "positive, finite",
    "h100,2026-01-05,8,8,64,1,ok,nan": "time",
    "h100,2026-01-05,8,8,64,1,ok,": "time is missing",
    "h100,2026-01-05,8,8,64,1,ok,fast": "fast",
    "h100,2026-01-05,0,8,64,1,ok,5": "m is 0",
    "h100,2026-01-05,8,8,64,0,ok,5": "split_k is below 1",
    "h100,2026-01-05,8,8,64,1,maybe,5": "status",
    "h100,2099-01-05,8,8,64,1,ok,5": "future",
    ",2026-01-05,8,8,64,1,ok,5": "no device",
}


@pytest.fixture
def label(tmp_path):
    """Return a function that reads and labels a file, without the cost of validating it."""

    def read(text, name="results.csv", **overrides):
        (path := tmp_path / name).write_text(text)
        flags = ImportOverrides(**overrides)
        return apply_overrides(read_results(path, flags.defaults), flags, BUILT_IN_TARGETS)

    return read


def test_bad_rows_are_quarantined_with_their_line_and_reason(load):
    wrong = "h100,2026-01-05,8,8,64,1,wrong,0.1\n"
    validated = load(HEADER + "\n".join(BAD_ROWS) + "\n" + GOOD * len(BAD_ROWS) + wrong)
    rows = validated.rows.to_dicts()
    assert validated.rejection_reason is None
    for line, (row, reason) in enumerate(zip(rows, BAD_ROWS.values(), strict=False), 2):
        assert reason in row["quarantine_reason"]
        assert row["line"] == line
        assert '"k":"64"' in row["raw"]
    assert {(row["quarantine_reason"], row["raw"]) for row in rows[len(BAD_ROWS) :]} == {
        (None, None)
    }
    assert (rows[-1]["status"], rows[-1]["time_us"]) == ("wrong", None)  # a failure keeps no time


def test_a_load_that_is_mostly_bad_is_rejected(label):
    bad = "h100,2026-01-05,8,8,64,1,ok,-1\n"
    texts = GOOD * 10 + bad * 10, GOOD * 9 + bad * 11, bad, GOOD + bad * 2
    half, most, only, few = validate_loads([label(HEADER + text) for text in texts])
    assert half.rejection_reason is None
    assert "11 of 20 rows" in most.rejection_reason
    assert "line 2" in only.rejection_reason
    assert few.rejection_reason is None


def test_a_device_is_its_architecture_and_cu_count(label):
    rows = label(
        "arch,cu_count,m,n,k,time_us\ngfx942,304,8,8,8,1\ngfx942:xnack-,80,8,8,8,1\n"
    ).frame
    assert rows["target"].to_list() == ["gfx942", "gfx942_80"]


def test_a_file_with_no_device_needs_the_flag(label):
    with pytest.raises(TilewrightError, match="--target"):
        label("m,n,k,time_us\n8,8,8,1\n")


def test_the_flag_cannot_relabel_another_device(label):
    with pytest.raises(TilewrightError, match="from h100"):
        label(HEADER + GOOD, target=BUILT_IN_TARGETS["gfx942"])


def test_a_target_name_cannot_leave_the_home(label):
    with pytest.raises(TilewrightError, match="cannot name a target"):
        label("target,cu_count,m,n,k,time_us\n../up,8,8,8,8,1\n")


def test_a_missing_date_is_the_files_and_is_marked(label):
    labelled = label("target,m,n,k,time_us\nh100,8,8,8,1\n")
    assert labelled.frame.select("date", "date_assumed").row(0) == (dt.date.today(), True)
    assert any("--date" in notice for notice in labelled.notices)


@pytest.mark.parametrize(
    ("cells", "name", "flag", "target", "origin"),
    [
        ({"device": "AMD Instinct MI308X"}, "mi300x.csv", None, "gfx942_80", "the file"),
        ({"target": "NVIDIA H100 80GB HBM3"}, "a.csv", None, "h100", "the file"),
        ({"arch": "MI325X"}, "a.csv", "MI300X", "gfx942", "the file"),
        ({"arch": "gfx942"}, "mi308x.csv", None, "gfx942_80", "its path"),
        ({"cu_count": "80"}, "gfx942.csv", None, "gfx942_80", "its path"),
        ({"device": "MI250X/MI250"}, "mi100.csv", "mi250x", "gfx90a_110", "--target"),
    ],
)
def test_where_a_device_comes_from(label, cells, name, flag, target, origin):
    [(column, cell)] = cells.items()
    labelled = label(
        f"{column},m,n,k,time_us\n{cell},8,8,8,1\n", name, target=flag and find_target(flag)
    )
    assert labelled.frame["target"].to_list() == [target]
    assert f"Target {target} from {origin}" in labelled.notices[0]


@pytest.mark.parametrize(("column", "cell"), [("arch", "gfx90a"), ("cu_count", "256")])
def test_a_path_cannot_relabel_another_device(label, column, cell):
    with pytest.raises(TilewrightError, match="--target"):
        label(f"{column},m,n,k,time_us\n{cell},8,8,8,1\n", "mi300x.csv")


def test_the_file_comes_before_its_path(label):
    labelled = label(HEADER + GOOD, "rocm_6.3_2026-02-03.csv")
    assert labelled.frame.select("date", "version").row(0) == (dt.date(2026, 1, 5), "rocm-6.3")
    assert "date 2026-01-05 from the file; version rocm-6.3 from its path" in labelled.notices[0]


def test_impossible_speeds_are_quarantined(load):
    verdicts = {
        "4096,4096,4096,fp16,250,549.8": None,
        "4096,4096,4096,fp16,250,500": None,
        "1,8,8,fp16,5,0.00": None,
        "4096,4096,4096,fp8,60,": None,
        "4096,4096,4096,fp16,60,": "cannot compute",
        "1,512,6144,fp8,0.006,": "cannot read",
        "4096,4096,4096,fp16,250000,549.8": "stated TFLOPS",
    }
    rows = load("m,n,k,dtype,time_us,tflops\n" + "\n".join(verdicts), "mi300x.csv").rows
    for reason, wanted in zip(rows["quarantine_reason"], verdicts.values(), strict=True):
        assert wanted in reason if wanted else reason is None
