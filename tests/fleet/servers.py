"""A real Redis and real workers, on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import pytest

from tests.gpu_runner.cases import ROOT
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE, Broker, BrokerError
from tilewright.gpu_runner.fleet.protocol import list_workers

PASSWORD = "hunter2/#@hunter2"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in sockets:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in sockets]


class Redis:
    """A server with a password, on a plain port and on a port with mutual TLS."""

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
        wait_until(self._answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return list_workers(self.broker) is not None
        except BrokerError:
            return False


@contextmanager
def running_redis(folder):
    pytest.importorskip("celery", reason="the fleet's tests need Celery, from the fleet extra")
    for program in ("redis-server", "openssl"):
        if not shutil.which(program):
            pytest.skip(f"the fleet's tests need {program} on the PATH")
    server = Redis(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()


class RealWorker:
    """A worker process in a separate folder, where importing the coordinator's packages fails."""

    def __init__(self, folder, url, *command):
        self.folder, self.log = folder, folder / "log"
        for package in ("dagster", "duckdb", "polars", "pydantic"):
            (folder / f"{package}.py").write_text("raise ImportError('not on a bare host')")
        folders = {name: str(folder) for name in ("TILEWRIGHT_HOME", "TILEWRIGHT_LOCKS", "TMPDIR")}
        environment = {
            BROKER_URL_VARIABLE: url,
            "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}",
            **folders,
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *command, "--target", "cpu"],
                cwd=folder,
                env=os.environ | environment,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            return " is ready " in self.log.read_text()

        wait_until(is_ready)
        self.name = re.search(r"Worker (\S+) is ready", self.log.read_text())[1]

    def stop(self):
        self.process.kill()
        self.process.wait()
