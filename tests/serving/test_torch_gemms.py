"""`tune --serving torch`, with made-up timings in place of a GPU."""

from types import SimpleNamespace

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.serving_layers import Experts, Linear
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner import devices
from tilewright.serving import torch_gemms
from tilewright.serving.comparison import Times, check_report
from tilewright.serving.solution_timer import SolutionTimer
from tilewright.suites.models import ModelLayer

LAYERS = [ModelLayer("o_proj", Linear(64, 32), 2), ModelLayer("experts", Experts(8, 2, 64, 64), 2)]
VALIDATORS = {"PT_VERSION": "2.9.0", "HIPBLASLT_VERSION": "100200-de5c1aebb6"}
ROW = "GemmTunableOp_BFloat16_TN,tn_64_{}_32_ld_32_32_64,{}"


class MadeUpTimer(SolutionTimer):
    """Solution 7 wins at one token, is within noise at two, and otherwise loses. 8 is wrong."""

    def __init__(self):
        self.family = SimpleNamespace(name="vendor_hipblaslt")
        self.target, self.version = BUILT_IN_TARGETS["gfx942"], "hipblaslt-100200-de5c1aebb6"

    def configs(self, problem):
        return [Config.of({"solution": name}) for name in ("default", "7", "8")]

    def _measure(self, instances, journal):
        rows = []
        for instance in instances:
            times = {"default": 10, "7": {1: 8, 2: 9.9}.get(instance.problem.m, 12), "8": 1}
            name = instance.config.axes["solution"]
            status = "wrong" if name == "8" else "ok"
            rows.append({**instance.to_json(), "status": status, "samples_us": [times[name]]})
        return rows


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_gemms, "SolutionTimer", MadeUpTimer)
    monkeypatch.setattr(torch_gemms, "_validators", lambda _: VALIDATORS)
    monkeypatch.setenv("PYTORCH_TUNABLEOP_FILENAME", str(tmp_path / "today.csv"))
    today = {4: "Gemm_Hipblaslt_7", 8: "Gemm_Rocblas_3"}
    lines = [f"Validator,{name},{value}" for name, value in VALIDATORS.items()]
    lines += [ROW.format(tokens, f"{name},0.5") for tokens, name in today.items()]
    (tmp_path / "today0.csv").write_text("\n".join(lines))
    return lambda *checks: torch_gemms.tune_torch_gemms(LAYERS, tmp_path / "out", None, *checks)


def test_the_file_has_clear_winners_and_mends_the_one_in_use(tune):
    assert not check_report(tune(True, False).layers)[1]
    outcome = tune(False, False)
    [layer], [path, *_] = outcome.layers, outcome.paths
    assert [layer.times[n] for n in (1, 2, 4)] == [(10, 10, 8), (10, 10, 10), Times(10, 12, 10)]
    assert "Not timed at 8 tokens" in layer.notes[0]
    written = {1: "Gemm_Hipblaslt_7", 2: "Default", 4: "Default", 8: "Gemm_Rocblas_3"}
    assert all(ROW.format(*row) in path.read_text() for row in written.items())
    assert check_report(tune(True, True).layers)[1]


def test_a_host_with_no_gpu_is_not_told_to_install_the_cpus_compiler(monkeypatch):
    monkeypatch.setattr(devices, "probe_largest_device", lambda backend: f"Install {backend}.")
    monkeypatch.setattr(devices, "may_have_device", lambda backend: backend != "cuda")
    with pytest.raises(TilewrightError, match=r"needs a GPU\. Install hip\.$"):
        SolutionTimer()
