"""Runs each tutorial's own code blocks, in this process and in a copy of the examples.

`sh` and `python` blocks are run, unless the line before is `<!-- not run: REASON -->`. A command
must exit with 0, or with the status in its comment `# exits with N`. A `text` block must be part of
the last block's output, and a `toml` or `csv` block must be part of a file in examples/.
"""

import gzip
import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import quick_training
from tilewright.cli import main

ROOT = Path(__file__).resolve().parents[2]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w+)\n(.*?)^```", re.M | re.S)
# A line break does not end a command inside quotes or after a backslash.
COMMAND = re.compile(r'(?:"[^"]*"|\\\n|.)+')


def run_command(command, monkeypatch):
    """Run one line of a shell block, and return what it printed."""
    monkeypatch.setenv("PWD", str(Path.cwd()))
    program, *arguments = shlex.split(os.path.expandvars(command.replace("\\\n", "")), True)
    match program, arguments:
        case "export", [assignment]:
            monkeypatch.setenv(*assignment.split("=", 1))
        case "cd", [folder]:
            monkeypatch.chdir(folder)
        case "python", [script]:
            runpy.run_path(script, run_name="__main__")
        case "tilewright", _:
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            status = re.search(r"# exits with (\d)", command)
            assert result.exit_code == (int(status[1]) if status else 0), result.output
            return result.output
        case _:
            pytest.fail(f"The test cannot run {command!r}.")
    return ""


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """Copy the examples, with only 100 rows of the H100 day, and make training short."""
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    day = examples / "h100-daily.jsonl.gz"
    lines = gzip.decompress(day.read_bytes()).splitlines(keepends=True)
    kept = [line for line in lines if b'"gemm:fp16:rcr:' in line][:100]
    day.write_bytes(gzip.compress(b"".join(kept)))
    # The notebook example finds its data beside the package.
    monkeypatch.setattr("tilewright.__file__", str(examples.parent / "tilewright" / "__init__.py"))
    with quick_training(steps=20):
        yield examples


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_the_tutorial_works_as_written(page, examples, tmp_path, monkeypatch, capsys):
    if "tilewright compile" in page.read_text():
        pytest.importorskip("triton")
    monkeypatch.chdir(tmp_path)
    variables, output = {}, ""
    for not_run, language, code in BLOCK.findall(page.read_text()):
        if not_run:
            continue
        if language == "sh":
            output = "".join(run_command(line, monkeypatch) for line in COMMAND.findall(code))
        elif language == "python":
            capsys.readouterr()
            exec(code, variables)
            output = capsys.readouterr().out
        elif language == "text":
            assert " ".join(code.split()) in " ".join(output.split())
        else:
            assert any(code in path.read_text() for path in examples.rglob(f"*.{language}")), code
    if page.stem not in ("autotune", "tune-a-served-model"):  # these store nothing in a home
        home = Path(os.environ["TILEWRIGHT_HOME"])
        assert home.is_relative_to(tmp_path)
        assert any(home.glob("record/measurements/*"))
