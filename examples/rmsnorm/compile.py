"""Builds rmsnorm.c for each config that Tilewright lists: compile.py CONFIGS.json FOLDER."""

import json
import subprocess
import sys
from pathlib import Path

listing, folder = map(Path, sys.argv[1:])
for config in json.loads(listing.read_text())["configs"]:
    command = ["cc", "-O3", f"-DLANES={config['LANES']}", "rmsnorm.c", "-lm"]
    subprocess.run([*command, "-o", folder / config["name"]], check=True)
