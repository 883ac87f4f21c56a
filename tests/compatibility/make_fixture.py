"""Records what a release writes and answers, in released/VERSION/, for later releases to test.

Run it once for each release, in a checkout of that release, and never edit what it wrote:

    python tests/compatibility/make_fixture.py
"""

import gzip
import json
import os
import random
import shlex
import shutil
import socket
import sys
import tarfile
from importlib import import_module, metadata
from pathlib import Path

import duckdb
from harness import invoke, list_dagster_names, list_flags, webhook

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
]
PLANS = [
    "plan --target h100 --date 2026-03-04 --family tiled --tier 12",
    "plan --target gfx942 --date 2026-03-04 --family blockscale --suite blockscale.txt --tier 12",
    "plan --target h100 --date 2026-03-05 --suite smoke.txt --tier 24",
]
EXPORTS = ["cpp", "python", "json", "triton"]


def write_inputs():
    for name in ("blockscale_gemm.py", "tiled_gemm.py", "tiled_gemm.cpp"):
        shutil.copy(EXAMPLES / "own_kernels" / name, name)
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
    }
    Path("logs").mkdir()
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


def remove_bulk(home):
    """Remove the large or numerous files that no test reads."""
    shutil.rmtree(home / "exports")
    models = sorted(home.glob("models/h100/*.model.json"), key=lambda path: path.stat().st_mtime)
    published = (home / "results.duckdb").resolve().stem
    for path in (
        home / "report.html",
        *models[:-1],
        *home.glob("models/cpu/*.model.json"),
        *(path for path in home.glob("snapshots/*") if path.stem != published),
        *(path for path in Path("exports").glob("*/*N=*") if "N=4096" not in path.name),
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


def main():
    # 0.1.0 had its command line in `pipelines.cli`; later releases do not.
    cli = import_module(sys.argv[1] if sys.argv[1:] else "tilewright.cli").main
    output = HERE / "released" / metadata.version("tilewright")
    host = socket.gethostname()
    private = [f"{HERE.parents[1]}/", f"{Path.home()}/", sys.prefix, f'"{host}"', f"'{host}'"]
    socket.gethostname = lambda: HOST
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    os.environ |= {"TILEWRIGHT_HOME": "home", "TILEWRIGHT_CACHE": str(SCRATCH / "cache")}

    def run(line, statuses=(0,)):
        result = invoke(cli, line)
        print(f"$ tilewright {line}\n{result.stderr}", file=sys.stderr)
        assert result.exit_code in statuses, result.output
        return result

    def answer(line):
        result = run(line, (0, 1) if line.startswith("regressions") else (0,))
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
    answers = {
        "views": views,
        "commands": {line: answer(line) for line in questions},
        "plans": {line: json.loads(run(line).stdout) for line in PLANS},
        "webhook": messages,
        "flags": list_flags(cli),
        "dagster": list_dagster_names(import_module("pipelines.definitions").defs),
    }
    for kind in EXPORTS:
        run(f"export {kind} --target h100 -o exports")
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
    shutil.move(SCRATCH, output / "project")


if __name__ == "__main__":
    main()
