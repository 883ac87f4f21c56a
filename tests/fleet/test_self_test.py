from tests.pipelines.conftest import Cli
from tilewright.core.built_in_families import families_for
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner import self_test


def test_every_family_of_this_machine_is_run_and_nothing_is_stored(tmp_path):
    cli = Cli(tmp_path)
    rows = {row["check"]: row for row in cli.rows("doctor --self-test")}
    device, _ = self_test.local_device()
    for family in families_for(self_test.identify_target(device.arch, device.cu_count)):
        assert rows[family.name]["status"] == "ok"
        assert "relative error" in rows[family.name]["detail"]
    assert not cli.home.exists()


def test_every_family_of_every_target_has_an_instance():
    for target in BUILT_IN_TARGETS.values():
        for family in families_for(target):
            instance = self_test._test_instance(family, target)
            assert family.why_unsupported(instance.problem, instance.config) is None
            assert instance.config.split_k > 1 or not family.splits
