import datetime as dt
import json

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.plans import Plan, read_plan
from tilewright.core.targets import (
    Target,
    find_target,
    identify_target,
    sister_targets,
    target_of_device,
)

H100 = find_target("h100")


@pytest.mark.parametrize(
    ("arch", "cu_count", "name", "backend"),
    [
        ("gfx942", 304, "gfx942", "hip"),
        ("gfx942", 80, "gfx942_80", "hip"),
        ("sm_90", 132, "h100", "cuda"),
        ("sm_90", 114, "sm_90_114", "cuda"),
    ],
)
def test_a_device_is_known_by_its_architecture_and_cus(arch, cu_count, name, backend):
    target = identify_target(arch, cu_count)
    assert (target.name, target.backend) == (name, backend)
    assert find_target(f"{arch}_{cu_count}") == find_target(name.upper()) == target


@pytest.mark.parametrize(
    ("device", "arch", "cu_count", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "sm_90", 132, "h100"),
        ("NVIDIA H200", "sm_90", 132, "h200"),
        ("NVIDIA GH200 480GB", "sm_90", 132, "gh200"),
        ("AMD Radeon Graphics", "gfx942", 304, "gfx942"),
        ("AMD Instinct MI325X", "gfx942", 304, "mi325x"),
        ("AMD Instinct MI325X", "gfx942", 38, "gfx942_38"),
        ("AMD Instinct MI250X/MI250", "gfx90a", 104, "mi250"),
    ],
)
def test_each_model_is_a_target_that_admits_only_its_own_devices(device, arch, cu_count, name):
    target = target_of_device(device, arch, cu_count)
    assert target == find_target(name) and target.name == name
    assert target.admits(device, arch, cu_count)
    assert find_target("h100").admits(device, arch, cu_count) == (name == "h100")


def test_a_stored_model_does_not_take_the_rows_that_name_no_model():
    assert identify_target("gfx90a", 104, {"mi250": find_target("mi250")}).name == "gfx90a_104"


def test_a_plan_keeps_the_models_of_its_target_and_an_older_plan_takes_any(tmp_path):
    path, h200 = tmp_path / "plan.json", ("NVIDIA H200", "sm_90", 132)
    for target, admits in ((H100, False), (H100.with_devices(["H200"]), True)):
        Plan(dt.date(2026, 1, 5), target, ()).write(path)
        assert read_plan(path).target.admits(*h200) == admits
    path.write_text(json.dumps(json.loads(path.read_text()) | {"models": []}))
    assert read_plan(path).target.admits("NVIDIA GH200", "sm_90", 132)


def test_sisters_are_of_one_line_and_the_most_alike_comes_first():
    names = "a100", "cpu", "gfx942", "gfx1201", "h100 pcie", "h200", "h100", "mi355x", "mi308x"
    targets = list(map(find_target, names))

    def sisters(name):
        return [target.name for target in sister_targets(find_target(name), targets)]

    assert sisters("h200") == ["h100", "sm_90_114", "sm_80_108"]
    assert sisters("mi325x") == ["gfx942", "gfx942_80", "mi355x"]
    assert sisters("cpu") == []


@pytest.mark.parametrize(
    ("text", "message"), [("gfx943", "Did you mean gfx942"), ("gfx942_0", "cannot have 0 CUs")]
)
def test_an_unknown_target_gets_its_cause(text, message):
    with pytest.raises(TilewrightError, match=message):
        find_target(text)


def test_a_name_cannot_be_a_path():
    with pytest.raises(TilewrightError, match="cannot name a target"):
        Target("../up", "gfx942", 304)
