"""Defines the `worker` command."""

import click


@click.command()
@click.option("--target", help="The queue to join.  [default: this machine's device]")
def worker(target: str | None) -> None:
    """Time what is sent to a target's queue, on all of this machine's devices.

    The broker's URL comes from $TILEWRIGHT_BROKER_URL. Ctrl-C or SIGTERM stops the worker, and
    another takes over its work.
    """
    from tilewright.gpu_runner.fleet.service import run_worker

    run_worker(target)
