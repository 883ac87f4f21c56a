"""Defines the `ui` command."""

import json
import os
import socket
import sys

import click

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text
from tilewright.core.log import log

_HOST = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(port: int) -> None:
    """Open Dagster on this home's runs, with the daemon that runs schedules and sensors."""
    from tilewright.workflows.project import Project

    home = Project.open().home
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError as error:
            raise TilewrightError(f"Port {port}: {error.strerror}. Give another --port.") from error

    from tilewright.pipelines.launch import instance_folder
    from tilewright.workflows.daily.schedule import local_target_file

    local_target_file(home).unlink(missing_ok=True)  # the machine's GPU may have been replaced
    os.environ |= {"DAGSTER_HOME": str(instance_folder(home)), "TILEWRIGHT_HOME": str(home.root)}
    module = {"module_name": "pipelines.definitions", "location_name": "tilewright"}
    workspace_file = home.work / "workspace.yaml"
    atomic_write_text(workspace_file, json.dumps({"load_from": [{"python_module": module}]}))
    log.info(f"Starting Dagster at http://{_HOST}:{port}. Ctrl-C stops it.")
    arguments = ["dev", "-w", str(workspace_file), "-h", _HOST, "-p", str(port)]
    os.execv(sys.executable, [sys.executable, "-m", "dagster", *arguments])
