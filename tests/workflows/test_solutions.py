"""From timings of hipBLASLt's solutions to the files that PyTorch and the library load."""

import polars as pl
import pytest

from tests.support import quick_training
from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.exports import hipblaslt, tunableop
from tilewright.exports.solution_entries import SolutionEntry
from tilewright.warehouse import loads, store
from tilewright.workflows.policies.export import export_to_home
from tilewright.workflows.policies.training import update_policies

BUILD = "hipblaslt-100200-de5c1aebb6"
VALIDATORS = (
    "Validator,PT_VERSION,2.9.0\nValidator,HIPBLASLT_VERSION,100200-de5c1aebb6\n"
    "Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-\n"
)
HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index"
OWN_ROW = "N,N,1,64,64,64,f16_r,f16_r,f16_r,f32_r,9"
TUNING = f"Git Version: de5c1aebb6\n    {HEADER},kernel_name\n    {OWN_ROW},Cijk_own\n"
GEMM = "gemm:bf16:rcr:8x512x256"


@pytest.mark.usefixtures("quick_loads")
def test_only_a_clear_gain_of_the_newest_build_is_picked_and_exported(project, tmp_path):
    rows = [
        (BUILD, "2026-02-01", 8, "default", 10.0),
        (BUILD, "2026-02-01", 8, "71", 8.0),
        (BUILD, "2026-02-01", 16, "default", 10.0),
        (BUILD, "2026-02-01", 16, "71", 9.9),
        *(("hipblaslt-1-old", "2026-01-01", m, "default", 10.0) for m in (8, 32)),
        *(("hipblaslt-1-old", "2026-01-01", m, "5", 1.0) for m in (8, 32)),
    ]
    table = [
        {
            "version": version,
            "date": date,
            "problem": f"gemm:bf16:rcr:{m}x512x256",
            "config": f'{{"solution": "{solution}"}}',
            "samples_us": [time_us, time_us],
            "time_us": time_us,
            "family": "vendor_hipblaslt",
            "target": "gfx942",
        }
        for version, date, m, solution, time_us in rows
    ]
    pl.DataFrame(table).write_parquet(path := tmp_path / "timings.parquet")
    store.add_loads(project.home, [loads.read_load(path).rows])
    with quick_training(steps=20):
        [policy_set] = update_policies(project, BUILT_IN_TARGETS["gfx942"])
    [policy] = policy_set.policies.values()
    picks = [policy.pick((m, 512, 256, 1)).axes["solution"] for m in (8, 9, 16, 32)]
    assert picks == ["71", "default", "default", "default"]

    assert "needs your validators" in export_to_home(project, "tunableop", "gfx942").summaries[0]
    (project.home.root / "tunableop_results0.csv").write_text(VALIDATORS)
    (project.home.root / "hipblaslt_tuning.txt").write_text(TUNING)
    results, override = (
        export_to_home(project, kind, "gfx942").paths[0].read_text().splitlines()
        for kind in ("tunableop", "hipblaslt")
    )
    assert results[:3] == VALIDATORS.splitlines()
    assert sorted(results[3:]) == [
        "GemmTunableOp_BFloat16_TN,tn_512_16_256_ld_256_256_512,Default,0.01",
        "GemmTunableOp_BFloat16_TN,tn_512_8_256_ld_256_256_512,Gemm_Hipblaslt_71,0.008",
    ]
    ours = "T,N,1,512,8,256,bf16_r,bf16_r,bf16_r,f32_r,71"
    assert override == ["Git Version: de5c1aebb6", HEADER, OWN_ROW, HEADER, ours]


@pytest.mark.parametrize(
    ("problem", "signature"),
    [
        (f"{GEMM}:bias", "GemmAndBiasTunableOp_BFloat16_TN,tn_512_8_256_ld_256_256_512"),
        (
            "gemm:fp16:rrr:2x3x4:batch=5",
            "GemmStridedBatchedTunableOp_Half_NN,nn_3_2_4_B_5_ld_3_4_3",
        ),
        (
            "gemm:fp8:rcr:2x16x32:bias:scaling=rowwise",
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,"
            "tn_16_2_32_ld_32_32_16_rw_1_bias_BFloat16",
        ),
    ],
)
def test_a_gemm_has_the_signature_that_pytorch_looks_for(problem, signature):
    found = tunableop.ResultsFile({}).signature(parse_problem(problem), "gfx942")
    assert ",".join(found) == signature


def test_an_index_is_never_written_for_another_build(tmp_path):
    (tmp_path / "results.csv").write_text(VALIDATORS)
    results = tunableop.ResultsFile.read([tmp_path / "results.csv"])
    assert results.is_of(BUILD, "gfx942")
    assert not results.is_of(BUILD, "gfx950")
    assert not results.is_of("hipblaslt-100200-0123abcd", "gfx942")

    (path := tmp_path / "tuning.txt").write_text(TUNING)
    entry = SolutionEntry(GEMM, "71", 8.0, 10.0, "hipblaslt-100200-0123abcd")
    assert not hipblaslt.render_entries([entry], [path], "gfx942").files
    with pytest.raises(TilewrightError, match="not a tuning file"):
        hipblaslt.TuningFile.read(tmp_path / "results.csv")


def test_a_release_with_no_header_gets_37_fields_and_no_row_that_a_bias_would_share(tmp_path):
    (path := tmp_path / "tuning.txt").write_text(f"Git Version: de5c1aebb6\nN,N{',1' * 35}\n")
    solutions = {GEMM: "71", "gemm:bf16:rcr:9x9x9": "71", "gemm:bf16:rcr:9x9x9:bias": "72"}
    entries = [SolutionEntry(key, index, 8.0, 10.0, BUILD) for key, index in solutions.items()]
    [text] = hipblaslt.render_entries(entries, [path], "gfx942").files.values()
    _, _, row = (line.split(",") for line in text.splitlines())
    assert (len(row), row[4:7], row[17], row[34]) == (37, ["512", "8", "256"], "bf16_r", "71")
