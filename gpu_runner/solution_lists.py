"""Asks this machine's library for a problem's solutions, for the sampler to choose among."""

import atexit
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.solutions import FIRST_CHOICE
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends import open_driver
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.processes.child import ChildDied, ChildProcess
from tilewright.gpu_runner.vendors.base import MissingLibrary
from tilewright.gpu_runner.vendors.blaslt import BlasLt

_TIMEOUT_S = 180.0


@cache
def with_solutions(name: str) -> Family:
    """Return the built-in family, able to list its configs."""

    @cache
    def listed(problem: Problem, target: Target) -> list[Config]:
        child = _lister(name, target)
        child.send(problem)
        try:
            answer: list[Config] | str = child.receive(_TIMEOUT_S)
        except (ChildDied, TimeoutError) as error:
            answer = str(error)
        if isinstance(answer, str):
            child.close()
            _lister.cache_clear()
            raise TilewrightError(
                f"The solutions of {name} cannot be listed: {answer.rstrip('.')}. That needs the "
                f"library and a GPU of {target.name} on this machine."
            )
        return answer

    def first_choice(problem: Problem, target: Target) -> list[Config]:
        return [FIRST_CHOICE] if listed(problem, target) else []

    return replace(BUILT_IN_FAMILIES[name], list_configs=listed, baselines=first_choice)


@cache
def _lister(name: str, target: Target) -> ChildProcess:
    """Start the process that holds the library. A driver is never loaded in this one."""
    child = ChildProcess(_list_solutions, name, target)
    atexit.register(child.close)
    return child


def _list_solutions(connection: Connection, name: str, target: Target) -> None:
    """Run in the child: answer each problem with its configs, or with what went wrong."""
    try:
        driver = open_driver(BUILT_IN_FAMILIES[name].backends[0])
        [library] = (library for library in driver.libraries if library.family == name)
        if isinstance(library, MissingLibrary):
            raise TilewrightError(library.reason)
        if driver.gpu.arch != target.arch:
            raise TilewrightError(f"the first GPU here is {driver.gpu.name}")
        assert isinstance(library, BlasLt)
        while problem := connection.recv():
            try:
                connection.send(library.list_configs(problem.with_row_major_c()))
            except CannotRun:
                connection.send([])
    except EOFError:
        return
    except Exception as error:
        connection.send(str(error))
