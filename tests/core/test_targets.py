import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target, find_target, identify_target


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
    ("text", "message"), [("gfx943", "Did you mean gfx942"), ("gfx942_0", "cannot have 0 CUs")]
)
def test_an_unknown_target_gets_its_cause(text, message):
    with pytest.raises(TilewrightError, match=message):
        find_target(text)


def test_a_name_cannot_be_a_path():
    with pytest.raises(TilewrightError, match="cannot name a target"):
        Target("../up", "gfx942", 304)
