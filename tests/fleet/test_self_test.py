from pathlib import Path

from tests.pipelines.conftest import Cli
from tilewright.core.built_in_families import families_for
from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.gpu_runner import self_test


def test_every_family_of_this_machine_is_run_and_nothing_is_stored(tmp_path):
    cli = Cli(tmp_path)
    rows = {row["check"]: row for row in cli.rows("doctor --self-test")}
    device, _ = self_test.local_device()
    for family in families_for(
        self_test.target_of_device(device.name, device.arch, device.cu_count)
    ):
        assert rows[family.name]["status"] == "ok"
        assert "relative error" in rows[family.name]["detail"]
    assert not cli.home.exists()

    [report] = tmp_path.glob("*.jsonl")
    assert [*rows.values()][-1]["detail"].startswith(report.name)
    stored = read_results(report, ReadOptions()).frame
    assert set(stored["family"]) < rows.keys()
    assert stored.select("status", "host", "fault").unique().rows() == [("ok", None, None)]
    assert "numpy: " in stored["notes"][0]


def test_a_runner_that_fails_still_leaves_a_report_without_the_home_folder(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise TilewrightError(f"Cannot load {Path.home()}/rocm/libamdhip64.so")

    monkeypatch.setattr(self_test, "run_plan", fail)
    diagnostics = list(self_test.self_test(report := tmp_path / "report.jsonl"))
    assert (diagnostics[-2].status, diagnostics[-1].status) == ("broken", "ok")
    stored = read_results(report, ReadOptions()).frame
    assert set(stored["status"]) == {"skipped"}
    assert "runner: Cannot load ~/rocm/libamdhip64.so" in stored["notes"][0]


def test_every_family_of_every_target_has_an_instance():
    for target in BUILT_IN_TARGETS.values():
        for family in families_for(target):
            instance = self_test._test_instance(family, target)
            assert family.why_unsupported(instance.problem, instance.config) is None
            assert instance.config.split_k > 1 or not family.splits
