"""A real Redis and real workers, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from urllib.parse import quote

from tests.gpu_runner.cases import ROOT
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE, Broker, BrokerError
from tilewright.gpu_runner.fleet.protocol import list_workers

PASSWORD = "hunter2/#@hunter2"


def until(condition, seconds=60):
    patience = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < patience, "waited in vain"
        time.sleep(0.05)
    return found


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


class Redis:
    """One server with a password, on a plain port and on one with TLS both ways."""

    def __init__(self, folder):
        self.folder, self.certificate = folder, folder / "server.crt"
        self.port, self.tls_port = _free_ports(2)
        self.url = f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/0"
        address = f":{quote(PASSWORD, safe='')}@127.0.0.1:{self.tls_port}"
        client = f"ssl_certfile={self.certificate}&ssl_keyfile={folder / 'server.key'}"
        self.untrusted_url = f"rediss://{address}?{client}"
        self.tls_url = f"{self.untrusted_url}&ssl_ca_certs={self.certificate}"
        self.broker = Broker.parse(self.url)
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        names = (
            "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
        )
        subprocess.run(f"{make} {names}".split(), cwd=folder, check=True, capture_output=True)

    def start(self):
        settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "tls-port": self.tls_port,
            "tls-cert-file": "server.crt",
            "tls-key-file": "server.key",
            "tls-ca-cert-file": "server.crt",
            "requirepass": PASSWORD,
            "save": "",
            "logfile": "log",
        }
        flags = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
        self._process = subprocess.Popen(["redis-server", *flags], cwd=self.folder)
        until(self._answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return list_workers(self.broker) is not None
        except BrokerError:
            return False


class RealWorker:
    """In a folder of its own, where importing the coordinator's packages fails."""

    def __init__(self, folder, url, *command):
        self.folder, self.log = folder, folder / "log"
        for package in ("dagster", "duckdb", "polars", "pydantic"):
            (folder / f"{package}.py").write_text("raise ImportError('not on a bare host')")
        places = {name: str(folder) for name in ("TILEWRIGHT_HOME", "TILEWRIGHT_LOCKS", "TMPDIR")}
        environment = {
            BROKER_URL_VARIABLE: url,
            "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}",
            **places,
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *command, "--target", "cpu"],
                cwd=folder,
                env=os.environ | environment,
                stderr=log,
            )

    @property
    def name(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            return " is ready " in self.log.read_text()

        until(is_ready)
        return self.log.read_text().split()[1]

    def stop(self):
        self.process.kill()
        self.process.wait()
