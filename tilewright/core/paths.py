"""Where the home and the settings are. The pipeline and a bare runner must agree on both."""

import os
from pathlib import Path


def home_folder() -> Path:
    return Path(os.environ.get("TILEWRIGHT_HOME") or ".tilewright").expanduser().absolute()


def find_settings_file(home: Path, name: str) -> Path | None:
    """In the current folder, or else in the home."""
    return next((path for path in (Path.cwd() / name, home / name) if path.exists()), None)
