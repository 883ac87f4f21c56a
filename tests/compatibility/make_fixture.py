"""Records what a release writes and answers, in released/VERSION/, for later releases to test.

Run it once for each release, in a checkout of that release, and never edit what it wrote. It needs
torch and Triton, but no GPU:

    python -m tests.compatibility.make_fixture
"""

import gzip
import itertools
import json
import math
import os
import random
import shlex
import shutil
import socket
import sys
import tarfile
from importlib import import_module
from pathlib import Path

import duckdb
import pytest
import triton

import tilewright
from tests.compatibility.harness import (
    invoke,
    launch_example_kernel,
    list_dagster_names,
    list_flags,
    list_picks,
    list_signatures,
    webhook,
)
from tests.tuning.pretended_device import pretend_gpu
from tilewright.cli import main as cli
from tilewright.tuning.autotuner import launcher_of

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"
# Rows keep their file's absolute path and their host, so both are made the same on any machine.
SCRATCH, HOST = Path("/tmp/example"), "example-host"

SETTINGS = """\
version = 1

[sampling]
suites = ["shapes.csv"]
guided_rounds = 1
op_caps = { fft = 200 }
max_builds = { triton_splitk = 500 }

[schedule]
hour = 3
timezone = "Europe/Paris"
tier = "daily"
targets = ["gfx942"]

[targets.mi308x]
arch = "gfx942"
cu_count = 80
launcher = ["sbatch", "--wait", "--gpus=8"]

[targets.gfx950]
fleet = true

[imports]
inbox = "inbox"

[families.blockscale]
kind = "triton"
description = "blockscale_gemm.py"

[families.tiled]
kind = "source"
description = "tiled_gemm.py"
source = "tiled_gemm.cpp"

[families.bench]
kind = "program"
op = "gemm"
backends = ["cpu"]
dtypes = ["fp32"]
layouts = ["rcr"]
program = "sh"
arguments = ["bench.sh", "{m}", "{n}", "{k}", "{tile_m}", "{split_k}"]
output = "json"
method = "hot"
version = "1.0"
rules = ["tile_m * split_k <= 128"]

[families.bench.axes]
tile_m = [16, 32, 64]
split_k = [1, 2, 4]
"""
PROGRAM = """\
# Stands in for a benchmark: bench.sh M N K TILE_M SPLIT_K prints a made-up time.
echo "{\\"time_us\\": $(( ($1 + $4 - 1) / $4 * ($4 + 24) * $2 * $3 / $5 / 4096 + 90 * $5 ))}"
"""

# The folder `decorator/` is a project of its own, with the kinds of family that need torch.
DECORATOR_SETTINGS = """\
[families.double]
module = "double.py"
sizes = { length = { min = 16, max = 512 } }
count = 4

[families.vllm_fused_moe]
kind = "vllm"
op = "fused_moe"

[suites.norms]
op = "norm"
tags = { dtype = ["fp16", "bf16"] }
count = 12
sizes = { rows = { min = 1, max = 65536 }, cols = { min = 256, max = 8192, multiple_of = 64 } }

[schedule]
families = ["double"]
suites = ["norms"]
"""
KERNEL = """\
import torch
import triton
import triton.language as tl

import tilewright


@tilewright.autotune([triton.Config({"BLOCK": block}) for block in (16, 32, 64, 128)], key=["n"])
@triton.jit
def kernel(X, Out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, 2 * tl.load(X + at, mask=at < n), mask=at < n)


def run(x):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out


def inputs(length, device="cuda"):
    return [torch.arange(float(length), device=device)]
"""
TUNED_LENGTHS, NEW_LENGTHS = [40, 64, 100, 128, 200, 256, 400, 512], [50, 120, 230, 500]

DAY = "--target cpu --date 2026-03-02 --family bench --tier 40"
HISTORY = [
    "import logs/h100-first.jsonl.gz",
    "train --target h100",
    "import logs",
    "import mistake.csv --target mi308x --date 2026-03-01 --version 1",
    "withdraw mistake.csv --reason 'Timed on a shared device'",
    "regressions accept --all --target gfx942 --reason 'The price of a fix'",
    "import later.csv",
    "train --target h100",
    "policy rollback --target h100",
    f"run {DAY}",
    "plan --target cpu --date 2026-03-03 --family bench --tier 12 -o plan.json",
    "run --target cpu --date 2026-03-02 --family bench --tier 4 --branch pr-1 --same-as main",
    "import pull-request.csv --branch pr-2",
    "import norm.csv --target h200 --date 2026-03-01 --op norm --dims rows,cols --tags causal",
    "import vllm_fused_moe.csv --date 2026-03-01 --dims tokens,experts,top_k,width,hidden "
    "--tags scaling",
    "train --target h200",
]
SELECT = "select --target h100 --dtype fp16 --layout rcr"
QUESTIONS = [
    f"{SELECT} --shape 64x4096x14336 --shape 1x1x1 --shape 100000x70000x9000000",
    f"{SELECT} --shapes picks.txt",
    f"{SELECT} --shape 128x4096x4096 --top 4",
    f"{SELECT} --shape 16x512x8192 --batch 8",
    f"{SELECT} --shape 64x4096x14336 --using model",
    f"{SELECT} --shape 512x512x4096 --near 128x256x32",
    "select --target h100 --problem gemm:fp16:rcr:48x7168x2048",
    "select --target cpu --family bench --shape 40x256x512",
    "select --near 256,128,32,64,32",
    "policy list --target h100",
    "regressions",
    "regressions --status all",
    "regressions --target h100",
    "compare rocm-6.3.4 rocm-7.0.0",
    "compare 2026-02-01 2026-02-12 --target gfx942 --match problem --test t --correction bh",
    "suites show shapes.csv",
    "suites show config.json,tp=2 --op fused_moe",
    "select --target h200 --op norm --tag causal=true --size rows=100,cols=3000 --top 3",
    "select --target h200 --problem norm:causal=false:dtype=fp16:rows=7:cols=512",
    "compare main pr-2 --fail-on-slower",
]
PLANS = [
    "plan --target h100 --date 2026-03-04 --family tiled --tier 12",
    "plan --target gfx942 --date 2026-03-04 --family blockscale --suite blockscale.txt --tier 12",
    "plan --target h100 --date 2026-03-05 --suite smoke.txt --tier 24",
    "plan --target gfx950 --date 2026-03-05 --suite smoke.txt --tier 24",
]
EXPORTS = [
    *(f"export {kind} --target h100 -o exports" for kind in ("cpp", "python", "json", "triton")),
    *(
        f"export {kind} --target h200 --family norm -o exports"
        for kind in ("cpp", "python", "json")
    ),
    *(f"export {kind} --target h200 -o exports/{kind}" for kind in ("vllm", "sglang")),
]
POLICIES = [
    {"target": "h100", "dtype": "fp16", "layout": "rcr"},
    {"target": "h200", "op": "norm", "causal": True},
]


def write_inputs():
    for name in ("blockscale_gemm.py", "tiled_gemm.py", "tiled_gemm.cpp"):
        shutil.copy(EXAMPLES / "own_kernels" / name, name)
    shutil.copy(EXAMPLES / "qwen3-30b-a3b" / "config.json", "config.json")
    draw = random.Random(0)
    shapes = [(m, n, k) for m in (8, 40, 96) for n in (128, 256) for k in (512, 2048)]
    picks = [[int(2 ** draw.uniform(0, 15)) for _ in "mnk"] for _ in range(60)]
    texts = {
        "tilewright.toml": SETTINGS,
        "bench.sh": PROGRAM,
        "op_weights.json": '{"weights": {"gemm_universal": 0.75, "grouped_gemm": 0.25}}\n',
        "shapes.csv": "m,n,k,dtype,layout,count\n"
        + "".join(f"{m},{n},{k},fp32,rcr,{draw.randint(1, 9)}\n" for m, n, k in shapes),
        "picks.txt": "".join(f"{m}x{n}x{k}\n" for m, n, k in picks),
        "blockscale.txt": "gemm:fp8:rcr:64x1024x2048:scaling=block\n",
        "smoke.txt": "gemm:fp16:rcr:64x1024x2048\ngrouped_gemm:bf16:rcr:96+7+310x4096x1024\n",
        "mistake.csv": "m,n,k,dtype,layout,tile_m,time_us\n64,64,64,fp16,rcr,64,3.5\n",
        "logs/nightly.csv": nightly(draw, range(1, 10))
        + "gfx942,2026-02-09,rocm-7.0.0,ck,8,8,8,bf16,rcr,64,ok,0\n"
        + "gfx942,2026-02-09,rocm-7.0.0,ck,9,9,9,bf16,rcr,64,crashed,\n",
        "later.csv": nightly(draw, range(10, 13)),
        "pull-request.csv": pull_request(draw),
        "norm.csv": norm_table(),
        "vllm_fused_moe.csv": moe_table(),
        "decorator/tilewright.toml": DECORATOR_SETTINGS,
        "decorator/double.py": KERNEL,
    }
    Path("logs").mkdir()
    Path("decorator").mkdir()
    for name, text in texts.items():
        Path(name).write_text(text)
    with gzip.open(EXAMPLES / "h100-daily.jsonl.gz", "rt") as lines:
        rows = [{**json.loads(line), "host": HOST} for line in lines]
    rows = [row for row in rows if row["problem"].startswith("gemm:fp16:rcr:")]
    for name, part in (("first", rows[:60]), ("second", rows[60:160])):
        text = "".join(json.dumps(row) + "\n" for row in part)
        Path(f"logs/h100-{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def nightly(draw, days):
    """Return a made-up table in which three problems slow down, on days 7, 10 and 12."""
    text = "target,date,version,family,m,n,k,dtype,layout,tile_m,status,time_us\n"
    for day in days:
        version = "rocm-6.3.4" if day < 7 else "rocm-7.0.0"
        for m, slow_from in ((64, 7), (128, 10), (256, 12), (512, 99)):
            time_us = m * (1.3 if day >= slow_from else 1) * draw.uniform(0.997, 1.003)
            text += f"gfx942,2026-02-{day:02},{version},ck,{m},4096,4096,bf16,rcr,64,ok,"
            text += f"{time_us:.2f}\n"
    return text


def pull_request(draw):
    """Return five repeats of one of the nightly instances, at twice its time."""
    text = "target,date,version,family,m,n,k,dtype,layout,tile_m,time_us\n"
    instance = "gfx942,2026-02-13,4be1c07,ck,512,4096,4096,bf16,rcr,64"
    return text + "".join(f"{instance},{draw.uniform(1020, 1028):.2f}\n" for _ in range(5))


def norm_table():
    """Return a made-up table of named sizes, in which the best BLOCK is a quarter of `cols`."""
    text = "rows,cols,dtype,causal,BLOCK,mode,time_us\n"
    for rows, cols in itertools.product((4, 512), (256, 1024, 4096)):
        for causal, block in itertools.product((False, True), (64, 256, 1024)):
            time_us = (3 + rows * cols / 2**16) * (1 + 0.2 * abs(math.log2(4 * block / cols)))
            text += f"{rows},{cols},fp16,{causal},{block},{'wide' * (block > 64) or 'narrow'},"
            text += f"{time_us:.2f}\n"
    return text


def moe_table():
    """Return made-up timings of both servers' defaults, and of a config that beats them."""
    text = "device,op,family,tokens,experts,top_k,width,hidden,dtype,scaling,BLOCK_SIZE_M,"
    text += "BLOCK_SIZE_N,BLOCK_SIZE_K,GROUP_SIZE_M,num_warps,num_stages,time_us\n"
    for tokens in (16, 24, 32, 48, 64):
        problem = f"NVIDIA H200,fused_moe,vllm_fused_moe,{tokens},128,8,768,2048,fp8,block"
        configs = {
            f"16,128,128,{1 if tokens <= 16 else 32},4,3": 100,
            "64,128,128,32,4,3": 120,
            "16,64,128,16,4,4": 90,
        }
        text += "".join(f"{problem},{config},{us + tokens}\n" for config, us in configs.items())
    return text


def record_decorator(run):
    """Tune the kernel on a pretended GPU, write its policy file, and return the picks of both."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("decorator")
        patch.setenv("TRITON_INTERPRET", "1")
        patch.setenv("TILEWRIGHT_CACHE", "tuned")
        gpu = pretend_gpu(patch)
        kernel, cached = launch_example_kernel(TUNED_LENGTHS)
        launcher_of(kernel).save_call_counts()
        for line in ("import tuned/autotune/h100", "train", "export autotune"):
            run(line)
        gpu.timed.clear()
        kernel, from_policy = launch_example_kernel(NEW_LENGTHS)
        launcher_of(kernel).save_call_counts()
        assert not gpu.timed
        suites = ("norms", "tuned/autotune/h100/double.kernel.calls.csv")
        lines = [f"suites show {suite} --format json" for suite in suites]
        commands = {line: json.loads(run(line).stdout) for line in lines}
        for folder in ("home", "tuned/autotune/h100/.locks", "__pycache__"):
            shutil.rmtree(folder, ignore_errors=True)
    return {
        "triton": triton.__version__,
        "cache": {"lengths": TUNED_LENGTHS, "picks": cached},
        "policy_file": {"lengths": NEW_LENGTHS, "picks": from_policy},
        "commands": commands,
    }


def remove_bulk(home):
    """Remove the large or numerous files that no test reads."""
    shutil.rmtree(home / "exports")
    models = sorted(home.glob("models/h100/*.model.json"), key=lambda path: path.stat().st_mtime)
    published = (home / "results.duckdb").resolve().stem
    for path in (
        home / "report.html",
        *models[:-1],
        *home.glob("models/cpu/*.model.json"),
        *home.glob("models/h200/*.model.json"),
        *(path for path in home.glob("snapshots/*") if path.stem != published),
        *(path for path in Path("exports").glob("triton_*/**/*N=*") if "N=4096" not in path.name),
    ):
        path.unlink()


def check_for_private_names(files, names):
    """Stop if a file holds a path or the host name of this machine."""
    for path in files:
        if path.suffix == ".parquet":
            text = str(duckdb.sql(f"SELECT COLUMNS(*)::VARCHAR FROM '{path}'").fetchall())
        else:
            content = path.read_bytes()
            text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode("latin1")
        if found := [name for name in names if name in text]:
            sys.exit(f"{path} holds {found}.")


def record(output):
    host = socket.gethostname()
    private = [f"{HERE.parents[1]}/", f"{Path.home()}/", sys.prefix, f'"{host}"', f"'{host}'"]
    socket.gethostname = lambda: HOST
    os.chdir(SCRATCH)
    os.environ |= {"TILEWRIGHT_HOME": "home", "TILEWRIGHT_CACHE": str(SCRATCH / "cache")}

    def run(line, statuses=(0,)):
        result = invoke(cli, line)
        print(f"$ tilewright {line}\n{result.stderr}", file=sys.stderr)
        assert result.exit_code in statuses, result.output
        return result

    def answer(line):
        result = run(line, (0, 1) if line.startswith(("regressions", "compare")) else (0,))
        return {"status": result.exit_code, "stdout": result.stdout}

    write_inputs()
    for line in HISTORY:
        run(line)
    with webhook() as (url, messages):
        os.environ["TILEWRIGHT_WEBHOOK_URL"] = url
        answer("regressions --notify")
        del os.environ["TILEWRIGHT_WEBHOOK_URL"]
    shutil.copytree("home", "kept", symlinks=True, ignore=shutil.ignore_patterns("dagster", "work"))

    def rows(query):
        return json.loads(run(f"sql --format json {shlex.quote(query)}").stdout)

    views = {}
    public = "FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal"
    for view in sorted({row["view_name"] for row in rows(f"SELECT view_name {public}")}):
        types = {row["column_name"]: row["column_type"] for row in rows(f"DESCRIBE {view}")}
        found = [list(row.values()) for row in rows(f"FROM {view} ORDER BY ALL")]
        assert found, f"Add a row to {view}."
        views[view] = {"columns": types, "rows": found}
    questions = [f"{line} --format json" for line in QUESTIONS]
    questions += [f"{SELECT} --shapes picks.txt --format csv", "regressions --format csv"]
    sizes = [[*map(int, shape.split("x"))] for shape in Path("picks.txt").read_text().split()[:12]]
    policies = ((filters, tilewright.Workspace().policy(**filters)) for filters in POLICIES)
    answers = {
        "views": views,
        "commands": {line: answer(line) for line in questions},
        "plans": {line: json.loads(run(line).stdout) for line in PLANS},
        "webhook": messages,
        "flags": list_flags(cli),
        "dagster": list_dagster_names(import_module("pipelines.definitions").defs),
        "signatures": list_signatures(),
        "policies": [
            {"filters": filters, "sizes": sizes, "picks": list_picks(policy, sizes)}
            for filters, policy in policies
        ],
        "exports": EXPORTS,
        "decorator": record_decorator(run),
    }
    for line in EXPORTS:
        run(line)
    Path("answers.json").write_text(json.dumps(answers))

    remove_bulk(Path("kept"))
    for folder in ("home", "cache", "__pycache__"):
        shutil.rmtree(folder, ignore_errors=True)
    check_for_private_names((path for path in Path().rglob("*") if path.is_file()), private)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    output.mkdir()
    with tarfile.open(output / "home.tar.xz", "w:xz") as archive:
        archive.add("kept", "home", filter=anonymous)
    shutil.rmtree("kept")
    packed = gzip.compress(Path("answers.json").read_bytes(), mtime=0)
    (output / "answers.json.gz").write_bytes(packed)
    Path("answers.json").unlink()
    shutil.move("exports", output / "exports")
    os.chdir(HERE)
    shutil.copytree(SCRATCH, output / "project")


def main():
    output = HERE / "released" / tilewright.__version__
    for folder in (output, SCRATCH):
        if folder.exists():
            sys.exit(f"{folder} exists already.")
    SCRATCH.mkdir()
    try:
        record(output)
    finally:
        shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
