import datetime as dt

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS, find_target

HEADER = "target,date,m,n,k,split_k,status,time_us\n"
GOOD = "h100,2026-01-05,8,8,64,1,ok,5\n"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("h100,2026-01-05,8,8,64,1,ok,-1", "positive, finite"),
        ("h100,2026-01-05,8,8,64,1,ok,0", "positive, finite"),
        ("h100,2026-01-05,8,8,64,1,ok,inf", "positive, finite"),
        ("h100,2026-01-05,8,8,64,1,ok,nan", "time"),
        ("h100,2026-01-05,8,8,64,1,ok,", "time is missing"),
        ("h100,2026-01-05,8,8,64,1,ok,fast", "fast"),
        ("h100,2026-01-05,0,8,64,1,ok,5", "m is 0"),
        ("h100,2026-01-05,8,8,64,0,ok,5", "split_k is below 1"),
        ("h100,2026-01-05,8,8,64,1,maybe,5", "status"),
        ("h100,2099-01-05,8,8,64,1,ok,5", "future"),
        (",2026-01-05,8,8,64,1,ok,5", "no device"),
    ],
)
def test_a_bad_row_is_quarantined_with_its_line_and_reason(load, row, reason):
    judged = load(HEADER + GOOD + row + "\n")
    good, bad = judged.rows.to_dicts()
    assert judged.refusal is None
    assert (good["quarantine_reason"], good["raw"]) == (None, None)
    assert reason in bad["quarantine_reason"]
    assert bad["line"] == 3
    assert '"k":"64"' in bad["raw"]


def test_a_failure_keeps_no_time(load):
    [row] = load(HEADER + "h100,2026-01-05,8,8,64,1,wrong,0.1\n").rows.to_dicts()
    assert (row["status"], row["time_us"], row["quarantine_reason"]) == ("wrong", None, None)


def test_a_load_that_is_mostly_bad_is_refused(load):
    bad = "h100,2026-01-05,8,8,64,1,ok,-1\n"
    assert load(HEADER + GOOD * 10 + bad * 10).refusal is None
    assert "11 of 20 rows" in load(HEADER + GOOD * 9 + bad * 11).refusal
    assert "line 2" in load(HEADER + bad).refusal


def test_a_device_is_its_architecture_and_cu_count(load):
    rows = load("arch,cu_count,m,n,k,time_us\ngfx942,304,8,8,8,1\ngfx942:xnack-,80,8,8,8,1\n").rows
    assert rows["target"].to_list() == ["gfx942", "gfx942_80"]


def test_a_file_with_no_device_needs_the_flag(load):
    with pytest.raises(TilewrightError, match="--target"):
        load("m,n,k,time_us\n8,8,8,1\n")


def test_the_flag_cannot_relabel_another_device(load):
    with pytest.raises(TilewrightError, match="from h100"):
        load(HEADER + GOOD, target=BUILT_IN_TARGETS["gfx942"])


def test_a_target_name_cannot_leave_the_home(load):
    with pytest.raises(TilewrightError, match="cannot name a target"):
        load("target,cu_count,m,n,k,time_us\n../up,8,8,8,8,1\n")


def test_a_missing_date_is_the_files_and_is_marked(load):
    judged = load("target,m,n,k,time_us\nh100,8,8,8,1\n")
    assert judged.rows.select("date", "date_assumed").row(0) == (dt.date.today(), True)
    assert any("--date" in notice for notice in judged.notices)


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
def test_where_a_device_comes_from(load, cells, name, flag, target, origin):
    [(column, cell)] = cells.items()
    judged = load(
        f"{column},m,n,k,time_us\n{cell},8,8,8,1\n", name, target=flag and find_target(flag)
    )
    assert judged.rows["target"].to_list() == [target]
    assert f"Target {target} from {origin}" in judged.notices[0]


@pytest.mark.parametrize(("column", "cell"), [("arch", "gfx90a"), ("cu_count", "256")])
def test_a_path_cannot_relabel_another_device(load, column, cell):
    with pytest.raises(TilewrightError, match="--target"):
        load(f"{column},m,n,k,time_us\n{cell},8,8,8,1\n", "mi300x.csv")


def test_the_file_comes_before_its_path(load):
    judged = load(HEADER + GOOD, "rocm_6.3_2026-02-03.csv")
    assert judged.rows.select("date", "version").row(0) == (dt.date(2026, 1, 5), "rocm-6.3")
    assert "date 2026-01-05 from the file; version rocm-6.3 from its path" in judged.notices[0]


def test_speeds_that_cannot_be(load):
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
