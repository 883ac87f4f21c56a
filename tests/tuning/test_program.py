"""`tilewright tune` on the tutorial's program, with Triton's own decorator and a mistake."""

import sys
from pathlib import Path

import pytest

from tilewright import tune_cli

pytest.importorskip("torch")

EXAMPLE = Path(__file__).parents[2] / "examples" / "softmax.py"


def test_an_unchanged_program_is_checked_in_the_interpreter(warnings_given, monkeypatch, capfd):
    text = EXAMPLE.read_text().replace("@tilewright.", "@triton.").replace("import tilewright", "")
    mistake = "top = new_top\n    if BLOCK == 512: total += 1\n"
    Path("train.py").write_text(text.replace("top = new_top\n", mistake) + "raise SystemExit(3)")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert tune_cli.main(["--", sys.executable, "train.py"]) == 3
    output, errors = capfd.readouterr()
    assert "(3, 200) is right" in output and errors.count("wrong result with BLOCK=512") == 3
    assert output.splitlines()[-1].split()[:4] == ["train.kernel", "1", "0", "-"]
    assert [path.name for path in Path().iterdir()] == ["train.py"]


def test_a_missing_program_is_named(warnings_given, capsys):
    assert tune_cli.main(["--", "./no-such-program"]) == 1
    assert "Cannot run ./no-such-program" in capsys.readouterr().err


def test_a_programs_flags_with_no_separator_get_a_hint(capsys):
    with pytest.raises(SystemExit, match="2"):
        tune_cli.main(["python", "train.py", "--steps", "3"])
    assert "--steps 3. Put `--` before a program" in capsys.readouterr().err
