"""Compiles the kernels that a piece of code would launch, in parallel, into Triton's own cache.

The compilers are the runner's child processes. They get a copy of the kernel, so they import
neither torch nor the kernel's package, and need no GPU. A later launch finds the code on disk.
"""

import hashlib
import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler import make_backend
from triton.runtime.cache import get_cache_key, get_cache_manager, triton_key
from triton.runtime.jit import JITFunction

from tilewright.core.log import log
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.autotuned.pickling import dumps
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.processes.compile_pool import BuildFailure, CompilePool
from tilewright.gpu_runner.timeouts import Timeouts

MAX_COMPILERS = 32  # each takes about 300 MB

_IDLE_S = 60.0  # after this long without work, the compilers of `compile_builds` end
_BUILDS_THAT_START_ALL = 6  # a program that needs so many at once will soon need every compiler
_NAME_LENGTH = 150  # of a kernel's files in Triton's cache
_RECORDING_LOCK = threading.RLock()


@dataclass(frozen=True)
class KernelBuild:
    """A job for the compile pool: one specialisation of one kernel."""

    key: str  # in Triton's cache
    name: str = field(compare=False)
    cache_folder: str = field(compare=False, repr=False)
    kernel: bytes = field(compare=False, repr=False)
    specialisation: bytes = field(compare=False, repr=False)

    def is_built(self) -> bool:
        return bool(get_cache_manager(self.key).get_group(f"{self.name[:_NAME_LENGTH]}.json"))

    def run(self) -> None:
        triton.knobs.cache.dir = self.cache_folder
        self.compile()

    def compile(self) -> Any:
        """Return the compiled kernel, or None if the copy differs, so that a launch compiles it."""
        try:
            kind, arguments, options, target = pickle.loads(self.specialisation)
            source = kind(_loaded(self.kernel), *arguments)
            backend = make_backend(target)
            if _cache_key(source, backend, backend.parse_options(options)) != self.key:
                return None
        except Exception:  # unpickling may import the user's modules, which may raise anything
            return None
        try:
            return triton.compile(source, target=target, options=options)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each compiler stage raises a different type
            raise CannotRun(compile_error_reason(error)) from error


FinishedBuild = tuple[KernelBuild, BuildFailure | None]


@dataclass(frozen=True)
class _WarmUp:
    """A job that has a compiler do what Triton does once, before its first build."""

    def is_built(self) -> bool:
        return False

    def run(self) -> None:
        triton_key()


def compile_error_reason(error: BaseException) -> str:
    """Return the last line of the innermost error, which is where Triton states the cause."""
    while error.__cause__ and not getattr(error, "error_message", None):
        error = error.__cause__
    reason = str(getattr(error, "error_message", error) or "").strip()
    return (reason or type(error).__name__).splitlines()[-1]


@contextmanager
def recording_builds() -> Iterator[list[KernelBuild]]:
    """Launch no Triton kernel in this thread, and list the builds that this process lacks.

    A kernel that cannot be copied to another process is left out. Its launch compiles it.
    """
    builds: list[KernelBuild] = []
    thread = threading.get_ident()

    def run(kernel: Any, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        warmup = warmup or threading.get_ident() == thread
        return real_run(kernel, *args, warmup=warmup, **kwargs)

    def do_compile(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return real_compile(kernel, *args, **kwargs)
        builds.extend(_describe(kernel, *args[:6]))
        return None

    with _RECORDING_LOCK:
        real_run, real_compile = JITFunction.run, JITFunction._do_compile
        JITFunction.run, JITFunction._do_compile = run, do_compile
        try:
            yield builds
        finally:
            JITFunction.run, JITFunction._do_compile = real_run, real_compile


def _describe(
    kernel: Any, _key: str, signature: Any, device: int, constants: Any, options: Any, hints: Any
) -> list[KernelBuild]:
    _, _, target, backend, _ = kernel.device_caches[device]
    arguments = signature, constants, hints
    key = _cache_key(kernel.ASTSource(kernel, *arguments), backend, options)
    try:
        copy = _dumped(kernel, kernel.cache_key)
        specialisation = dumps((kernel.ASTSource, arguments, vars(options), target), True)
    except Exception as error:  # an object's own `__reduce__` may raise anything
        log.debug(f"{kernel.__name__} cannot be compiled in parallel: {error}")
        return []
    return [KernelBuild(key, kernel.__name__, triton.knobs.cache.dir, copy, specialisation)]


def _cache_key(source: Any, backend: Any, options: Any) -> str:
    key = get_cache_key(source, backend, options, get_cache_invalidating_env_vars())
    return hashlib.sha256(key.encode()).hexdigest()


@lru_cache(maxsize=64)
def _dumped(kernel: Any, _version: str) -> bytes:
    return dumps(kernel, copy_kernels=True)


_loaded = lru_cache(maxsize=64)(pickle.loads)


def start_compilers(pool: CompilePool, count: int | None = None) -> None:
    """Start the pool's processes without waiting, since that takes about a second."""
    for _ in range(pool.count if count is None else count):
        pool.submit(_WarmUp())


class _SharedPool:
    """The compilers of this process, which are kept for a while after each use."""

    def __init__(self) -> None:
        self._lock, self._stack = threading.RLock(), ExitStack()
        self._pool: CompilePool | None = None
        self._idle_timer: threading.Timer | None = None
        self.is_new = False
        # Those that may be running, and those that failed, which would fail again.
        self.started: dict[KernelBuild, Future[BuildFailure | None]] = {}

    @contextmanager
    def use(self) -> Iterator[CompilePool]:
        with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            self.is_new = not self._pool
            if not self._pool:
                count = min(usable_cores(), MAX_COMPILERS)
                self._pool = self._stack.enter_context(CompilePool(count, Timeouts.build_timeout_s))
            try:
                yield self._pool
            except BaseException:  # after Ctrl-C, the queued builds must not go on
                self._close()
                raise
            self._idle_timer = threading.Timer(_IDLE_S, self._close)
            self._idle_timer.daemon = True
            self._idle_timer.start()

    def _close(self) -> None:
        with self._lock:
            self._pool = None
            self.started.clear()
            self._stack.close()


_SHARED_POOL = _SharedPool()


@contextmanager
def compiling(builds: Sequence[KernelBuild]) -> Iterator[Iterator[FinishedBuild]]:
    """Start the builds on all cores, and give each with its failure, if any, as it finishes.

    Builds that are left unfinished go on, and a later call waits for them.
    """
    with _SHARED_POOL.use() as pool:
        started, is_new = _SHARED_POOL.started, _SHARED_POOL.is_new
        started |= {build: pool.submit(build) for build in builds if build not in started}
        if is_new and len(builds) >= _BUILDS_THAT_START_ALL:
            start_compilers(pool, pool.count - len(builds))
        futures = {started[build]: build for build in builds}

        def finished() -> Iterator[FinishedBuild]:
            has_launcher = False
            for future in as_completed(futures):
                if not (failure := future.result()):
                    del started[futures[future]]
                    if not has_launcher:
                        has_launcher = True
                        _build_launcher(futures[future])
                yield futures[future], failure

        yield finished()


def compile_builds(builds: Iterable[KernelBuild]) -> dict[KernelBuild, BuildFailure]:
    """Compile the builds that Triton's cache lacks, on all cores, and return those that failed."""
    if not (missing := [build for build in dict.fromkeys(builds) if not build.is_built()]):
        return {}
    with compiling(missing) as finished:
        return {build: failure for build, failure in finished if failure}


def _build_launcher(build: Any) -> None:
    """Triton 3.6 compiles a launcher in C for each signature. Do that during the wait."""
    with suppress(Exception):  # it recurs at the launch
        kernel = build.compile()
        triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
