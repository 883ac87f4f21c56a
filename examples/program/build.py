"""Builds gemm.c for each config that Tilewright lists: build.py CONFIGS.json FOLDER."""

import json
import subprocess
import sys
from pathlib import Path

listing, folder = map(Path, sys.argv[1:])
for config in json.loads(listing.read_text())["configs"]:
    macros = [f"-D{axis.upper()}={config[axis]}" for axis in ("tile_m", "tile_n", "tile_k")]
    subprocess.run(["cc", "-O2", *macros, "gemm.c", "-o", folder / config["name"]], check=True)
