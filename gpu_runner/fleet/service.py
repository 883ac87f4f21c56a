"""Runs a `Worker` as a Celery consumer until it is stopped."""

import logging
import os
import signal
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.targets import (
    BUILT_IN_TARGETS,
    LATER_MODELS,
    Target,
    find_target,
    new_target,
    target_of_device,
)
from tilewright.gpu_runner.devices import local_device
from tilewright.gpu_runner.fleet import protocol
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE, Broker, BrokerError
from tilewright.gpu_runner.fleet.worker import Worker
from tilewright.gpu_runner.settings_file import SettingsFile
from tilewright.gpu_runner.timeouts import sigterm_as_interrupt


def run_worker(target_name: str | None) -> None:
    """Run a worker until Ctrl-C or SIGTERM. The default target is this host's device."""
    broker = Broker.from_environment()
    del os.environ[BROKER_URL_VARIABLE]  # no kernel, program or build needs the password
    protocol.list_workers(broker)  # fail on a wrong URL before the slow probe of the devices
    with (
        sigterm_as_interrupt(),
        suppress(KeyboardInterrupt),
        closing(Worker(broker, _resolve_target(target_name))) as worker,
    ):
        worker.probe()
        if (info := worker.info).fault:
            raise TilewrightError(info.fault)
        worker.register()
        log.info(
            f"Worker {info.name} is ready for {info.target} on {broker}: {info.device_summary}"
        )
        _consume(broker, worker)
    log.info("The worker has stopped.")


def _resolve_target(name: str | None) -> Target:
    known = _configured_targets()
    known |= {key: target for key, target in BUILT_IN_TARGETS.items() if key not in known}
    if name:
        try:
            target = find_target(name, known)
        except TilewrightError as error:
            raise TilewrightError(
                f"{error} A custom target needs its [targets] table on this host too."
            ) from error
        # Only the coordinator's home knows which other models a target such as h100 holds.
        return target if target.name in LATER_MODELS else replace(target, models=())
    device, unusable_gpus = local_device()
    if unusable_gpus:  # falling back would leave an unattended worker on the wrong queue
        raise TilewrightError(f"{unusable_gpus[0]} To offer the CPU instead, give --target cpu.")
    return target_of_device(device.name, device.arch, device.cu_count, known)


def _configured_targets() -> dict[str, Target]:
    """Return the targets in this host's settings, read without Pydantic for a bare host."""
    if not (file := SettingsFile.of_host()):
        return {}
    try:
        return {
            name: new_target(name, table["arch"].lower(), table["cu_count"])
            for name, table in file.tables.get("targets", {}).items()
            if "arch" in table
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise TilewrightError(
            f"{file.path}: targets: Give each an arch, as a string, and a cu_count, as a number."
        ) from error


def _consume(broker: Broker, worker: Worker) -> None:
    """Run Celery's consumer in this thread until a signal stops it."""
    from celery.exceptions import WorkerTerminate

    def stop(number: int, frame: FrameType | None) -> NoReturn:
        raise WorkerTerminate(0)  # Celery catches any other exception inside a running task

    info, app = worker.info, broker.celery()
    queues = protocol.target_queue(info.target), protocol.worker_queue(info.name)
    app.conf.update(
        task_queues=list(map(protocol.celery_queue, queues)),
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=True,
    )
    for name, task in (
        (protocol.PROBE_TASK, worker.probe),
        (protocol.TIME_TASK, worker.time_shard),
    ):
        app.task(task, name=name, shared=False)
    app.set_current()
    _log_errors()
    controller = app.WorkController(
        hostname=info.name,
        pool_cls="solo",
        concurrency=1,
        consumer_cls=_reconnecting_consumer(broker),
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    controller.start()
    if controller.exitcode:
        raise TilewrightError("The worker failed, for the reason above.")


def _log_errors() -> None:
    """Log Celery's errors, except the tracebacks of a lost broker, which gets one line."""
    from redis import RedisError

    handler = logging.StreamHandler()
    handler.addFilter(lambda _: not isinstance(sys.exception(), RedisError))
    logging.basicConfig(level=logging.ERROR, format="%(message)s", handlers=[handler])


def _reconnecting_consumer(broker: Broker) -> type:
    """Return a consumer class that tries to reconnect at every heartbeat.

    Celery's retries back off to half a minute, during which the worker would be listed as ready.
    """
    from celery.worker.consumer import Consumer

    def ensure_connected(consumer: object, connection: Any) -> Any:
        was_lost = False
        while True:
            try:
                with broker.translating_errors():
                    connection.connect()
            except BrokerError as error:
                if not was_lost:
                    log.info(f"{error} Waiting for it.")
                was_lost = True
                time.sleep(protocol.HEARTBEAT_S)
            else:
                if was_lost:
                    log.info("The broker is back.")
                return connection

    return type("ReconnectingConsumer", (Consumer,), {"ensure_connected": ensure_connected})
