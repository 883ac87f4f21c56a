import datetime as dt

import pytest

from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.formats.path_metadata import date_from_path, device_from_path, version_from_path


@pytest.mark.parametrize(
    "path",
    [
        "/logs/2026-03-02.csv",
        "/2025-01-01/run_20260302T0100.log",
        "/logs/2026/03/02/a.log",
        "/2026_03_02.tar/a_20260302013000.log",
        "/2026.03.02/M20481024_c20250101abcdef.log",
    ],
)
def test_a_date(path):
    assert date_from_path(path) == dt.date(2026, 3, 2)


@pytest.mark.parametrize("path", ["/a_2025-01.csv", "/2026-13-01.csv", "/120260302.csv"])
def test_no_date(path):
    assert date_from_path(path) is None


@pytest.mark.parametrize(
    ("path", "version"),
    [
        ("/ROCm-5.7/mi300x_rocm_6.3.4.csv", "rocm-6.3.4"),
        ("/rocm-6.4/10.0.0.12/a.csv", "rocm-6.4"),
        ("/logs/v1.2/a.csv", "v1.2"),
        ("/logs/2026.03.02/DeepSeek-V3.1_block_1.5.csv", None),
    ],
)
def test_a_version(path, version):
    assert version_from_path(path) == version


@pytest.mark.parametrize(
    ("path", "device"),
    [
        ("/mi300x/gemm_MI-250X.log", ("gfx90a", 110)),
        ("/mi308x/gfx942_gemm.csv", ("gfx942", 80)),
        ("/mi300x/gfx90a_2026.csv", ("gfx90a", 0)),
        ("/gfx942_80/a.csv", ("gfx942", 80)),
        ("/H100 PCIe/a.csv", ("sm_90", 114)),
        ("/mi300x/gemm_b200_m64.log", ("gfx942", 304)),
        ("/mi300x/conv_h100_w100.log", ("gfx942", 304)),
        ("/logs/b200_m64.log", ("sm_100", 148)),
        ("/mi300x_vs_h100.csv", None),
        ("/cpu/semi100.csv", None),
    ],
)
def test_a_device(path, device):
    assert device_from_path(path, BUILT_IN_TARGETS) == device
