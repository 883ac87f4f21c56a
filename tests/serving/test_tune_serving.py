"""Tests a server's kernel as a family, and `tune --serving`, with a stand-in for vLLM."""

import json
import math
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from tests.serving.models import DENSE, MOE, write_model
from tilewright import tune_cli
from tilewright.core import servers
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.serving_layers import Experts, split_problem
from tilewright.core.status import Status
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.autotuned.harness import check_configs
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.journal import journal_row
from tilewright.gpu_runner.server_kernels import provider
from tilewright.gpu_runner.settings_file import SettingsFile
from tilewright.gpu_runner.timing import Outcome
from tilewright.serving import search
from tilewright.tuning import session

H100 = BUILT_IN_TARGETS["h100"]
NAME = "E=8,N=256,device_name=NVIDIA_H100_80GB_HBM3.json"
SOURCE = Path(__file__).with_name("mock_fused_moe.py").read_text()


def write_vllm(folder, source=SOURCE):
    (layers := folder / "vllm/model_executor/layers/fused_moe").mkdir(parents=True)
    (layers / "fused_moe.py").write_text(source)
    (folder / "vllm/__init__.py").write_text("raise SystemExit('it must not be imported')")
    (folder / "vllm/_version.py").write_text("__version__ = version = '9.1.0'")
    return folder


def declared(folder):
    (path := folder / "tilewright.toml").write_text('[families.vllm_moe]\nkind="vllm"\npath="."')
    return FamilyRegistry(SettingsFile.read(path)).providers["vllm_moe"]


def entry(m, n=64, k=64):
    return {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k, "GROUP_SIZE_M": 1}


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", str(tmp_path))
    monkeypatch.setattr(provider, "_local_gpu", lambda: None)
    monkeypatch.setattr(tune_cli, "log_to_stderr", lambda: None)


@pytest.mark.parametrize("kind", [{}, {"ep": 2}, {"shared": 1}], ids=str)
def test_the_servers_output_is_checked_against_our_reference(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    layer = Experts(3, 2, 64, 64, "fp16", **kind)
    configs = [servers.to_config(each, layer, H100) for each in (entry(16), entry(16, k=128))]
    load = declared(write_vllm(tmp_path)).loader(problem := layer.problem(19))
    outcomes = check_configs(load, problem, configs)
    assert [outcome.status for outcome in outcomes] == [Status.OK, Status.WRONG], outcomes


def test_the_default_and_todays_file_are_baselines(tmp_path):
    (tmp_path / NAME).write_text(json.dumps({"1": entry(32), "100": entry(128)}))
    family, layer = declared(write_vllm(tmp_path)).family, Experts(8, 2, 256, 512)
    baselines = family.baseline_configs(layer.problem(60), H100)
    assert baselines[:2] == [servers.to_config(entry(m), layer, H100) for m in (64, 128)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def invoke_fused_moe_triton_kernel", "def renamed"),
        ("top_k, config,\n", "top_k, config, required,\n"),
        ("**config)", "**try_get_optimal_moe_config(B.shape, 1))"),
    ],
)
def test_a_release_that_cannot_be_driven_is_refused_by_name(old, new, tmp_path):
    with pytest.raises(TilewrightError, match=r"vLLM 9\.1\.0, .* cannot drive"):
        _ = declared(write_vllm(tmp_path, SOURCE.replace(old, new))).fingerprint


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--serving vllm dense", "nothing to tune"),
        ("--serving vllm moe --server-path dense", "no folder with vLLM's package"),
        ("--serving vllm moe --check --out typo", "no folder"),
        ("--serving vllm moe dense", "Give one model"),
        ("moe", "add --serving"),
        ("--tp 2 -- python x.py", "--tp is for --serving"),
    ],
)
def test_a_mistake_is_named_before_any_gpu_is_needed(words, message, tmp_path, capsys):
    write_model(tmp_path / "dense", DENSE), write_model(tmp_path / "moe", MOE)
    assert tune_cli.main(words.split()) == 1 and message in capsys.readouterr().err


def pretend_gpu(monkeypatch):
    """Make up the times: a tile's best height grows with the tokens. Eight warps are wrong."""

    def outcome(instance):
        tokens, axes = split_problem(instance.problem)[1], instance.config.axes
        if axes["num_warps"] == 8:
            return Outcome.failure(Status.WRONG, "made up")
        misfit = abs(math.log2(axes["BLOCK_SIZE_M"] / (32 if tokens < 300 else 128)))
        return Outcome(Status.OK, samples_us=((20 + tokens) * (1 + 0.1 * misfit),))

    def time_plan(plan, *_):
        timed.extend(plan.instances)
        yield [journal_row(plan, workers.process.device, i, outcome(i)) for i in plan.instances]

    timed, workers = [], object.__new__(session.Workers)
    device = DeviceInfo("cuda", "NVIDIA H100 80GB HBM3", "sm_90", 132, 80 << 30, "13.0", "", {})
    workers.process, workers.timeouts = SimpleNamespace(device=device), session.DEFAULT_TIMEOUTS
    workers.compilers = workers.inspector = None
    monkeypatch.setattr(session, "open_workers", lambda: nullcontext(workers))
    monkeypatch.setattr(session, "time_plan", time_plan)
    monkeypatch.setattr(search, "_GUIDED_ROUNDS", 0)
    axes = [entry(m) | {"num_warps": w, "num_stages": 3} for m in (32, 128) for w in (4, 8)]
    monkeypatch.setattr(provider, "list_configs", lambda *_: [*map(Config.of, axes)])
    return timed


def test_a_model_is_tuned_resumed_and_checked(tmp_path, monkeypatch, capsys):
    timed = pretend_gpu(monkeypatch)
    (tmp_path / NAME).write_text(json.dumps({"1": entry(256)}))  # a stale file
    words = ["--serving", "vllm", str(write_model(tmp_path / "moe", MOE)), "--budget", "250"]
    words += ["--server-path", str(write_vllm(tmp_path))]
    assert tune_cli.main([*words, "--check"]) == 1
    assert "Failed: today's file" in capsys.readouterr().out and not Path("tuned-vllm").exists()

    assert tune_cli.main(words) == 0
    entries = json.loads(Path("tuned-vllm", NAME).read_text())
    assert [entries[n]["BLOCK_SIZE_M"] for n in ("16", "128", "4096")] == [32, 32, 128]
    assert {each["num_warps"] for each in entries.values()} == {4}
    out = " ".join(capsys.readouterr().out.split())
    assert "128 162.8 192.4 148.0 1.100x 1.300x" in out  # the layer
    assert "128 488.4 577.2 444.0 44.4 (9.1%) 133.2 (23.1%)" in out  # its three launches in a step
    assert out.endswith('export VLLM_TUNED_CONFIG_FOLDER="$out"')

    first_run = len(timed)
    assert tune_cli.main(words) == 0
    assert len(timed) - first_run < first_run / 2  # little but the closing table
    assert tune_cli.main([*words, "--check", "--out", "tuned-vllm"]) == 0
