"""Measures `tilewright.autotune`, `tilewright.tune` and `tilewright tune` beside `triton.autotune`.

python -m benchmarks.gpu.autotune

It needs fla-core and liger-kernel too. Each part runs in a process of its own, with empty caches.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLES = ("rmsnorm", "attention", "decode", "moe")
PARTS = (*SAMPLES, "first_step", "libraries", "conditions")

Row = tuple[str, str, str]  # what is measured, then `triton.autotune`'s figure and Tilewright's

_KERNELS = Path(__file__).parents[1] / "kernels"
_HEADER = "| | `triton.autotune` | Tilewright |\n|---|---|---|\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=Path, default=_KERNELS, help="the sample kernels' folder")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", type=int, default=50, help="fresh sizes of each sample kernel")
    parser.add_argument(
        "--stock-share",
        type=float,
        default=0.1,
        help="the share of the configs that triton.autotune times, at each of three sizes",
    )
    parser.add_argument("--no-tune", action="store_true", help="leave out tilewright.tune")
    parser.add_argument("--keep", type=Path, help="a folder for the caches and the raw timings")
    parser.add_argument("--child", choices=PARTS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return _run_part(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)).absolute()
        failed = [part for part in arguments.parts if _start_part(part, root)]
        tables = (root / part / "rows.md" for part in arguments.parts)
        print("\n" + _HEADER + "".join(table.read_text() for table in tables))
    raise SystemExit(f"These parts failed: {', '.join(failed)}." if failed else 0)


def _start_part(part: str, root: Path) -> int:
    (folder := root / part).mkdir(parents=True, exist_ok=True)
    (folder / "rows.md").write_text("")
    caches = {"TRITON_CACHE_DIR": str(folder / "triton"), "TILEWRIGHT_CACHE": str(folder / "cache")}
    options = [*sys.argv[1:], "--keep", str(root), "--child", part]
    command = [sys.executable, "-m", "benchmarks.gpu.autotune", *options]
    return subprocess.run(command, env=os.environ | caches, check=False).returncode


def _run_part(arguments: argparse.Namespace) -> None:
    from benchmarks.gpu import autotune_conditions, autotune_libraries

    part, folder = arguments.child, arguments.keep / arguments.child
    if part in SAMPLES:
        from benchmarks.gpu import autotune_samples

        source, tunes = arguments.kernels / f"{part}.py", not arguments.no_tune
        rows = autotune_samples.rows(source, folder, arguments.sizes, arguments.stock_share, tunes)
    elif part == "first_step":
        rows = autotune_libraries.first_step_rows(folder)
    elif part == "libraries":
        rows = autotune_libraries.agreement_rows(folder)
    else:
        rows = autotune_conditions.rows(folder)
    with (folder / "rows.md").open("a", buffering=1) as table:
        for row in rows:
            print(line := f"| {' | '.join(row)} |", flush=True)
            print(line, file=table)


if __name__ == "__main__":
    main()
