"""Puts uv at FOLDER/bin/uv, with whatever this Python has: pip, venv, or neither."""

from __future__ import annotations

import hashlib
import io
import json
import platform
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from importlib.util import find_spec
from pathlib import Path

VERSION = "0.13.15"


def with_pip(folder: Path) -> None:
    """pip knows the site's mirror and certificates, so it is preferred."""
    python = sys.executable
    if not find_spec("pip"):
        subprocess.run([python, "-m", "venv", str(folder / "pip")], check=True)
        python = str(folder / "pip" / "bin" / "python")
    install = [python, "-m", "pip", "install", "--quiet", "--upgrade", "--target", str(folder)]
    subprocess.run([*install, f"uv=={VERSION}"], check=True)


def with_urllib(folder: Path) -> None:
    """Debian and Ubuntu ship Python without pip or ensurepip."""
    with urllib.request.urlopen(f"https://pypi.org/pypi/uv/{VERSION}/json") as response:
        files = json.load(response)["urls"]
    system = "macosx" if sys.platform == "darwin" else "manylinux"
    wheel = next(
        f for f in files if system in f["filename"] and platform.machine() in f["filename"]
    )
    with urllib.request.urlopen(wheel["url"]) as response:
        data = response.read()
    if hashlib.sha256(data).hexdigest() != wheel["digests"]["sha256"]:
        sys.exit("The download of uv was damaged. Try again.")
    scratch = folder / "bin" / "uv.part"
    scratch.parent.mkdir(parents=True, exist_ok=True)
    scratch.write_bytes(zipfile.ZipFile(io.BytesIO(data)).read(f"uv-{VERSION}.data/scripts/uv"))
    scratch.chmod(0o755)
    shutil.move(str(scratch), str(folder / "bin" / "uv"))


if __name__ == "__main__":
    (with_pip if find_spec("pip") or find_spec("ensurepip") else with_urllib)(Path(sys.argv[1]))
