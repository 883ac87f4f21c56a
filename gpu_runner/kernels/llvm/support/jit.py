"""Compiles LLVM IR for the host, through a cache of object code on disk."""

from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding

from tilewright.core.files import digest, replacing
from tilewright.gpu_runner.kernels.sources import cache_folder, source_hash


@cache
def _host() -> tuple[str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@cache
def _machine(level: int) -> Any:
    processor, features = _host()
    target = binding.Target.from_default_triple()
    return target.create_target_machine(processor, features, opt=level, jit=True)


@cache
def _engine() -> Any:
    """One for the process, so that its functions can call each other."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(0))


def load(name: str, source: str, vectorize: bool) -> int:
    """The address of the function `name`, which `source` defines."""
    settings = vectorize, source_hash(__name__.partition(".kernels.")[2]), binding.llvm_version_info, _host()
    path = cache_folder() / "cpu" / digest(source, settings)
    if path.exists():
        code = path.read_bytes()
    else:
        code = _compile(source, vectorize)
        # A home folder that cannot be written costs only the time to compile again.
        with suppress(OSError), replacing(path) as scratch:
            scratch.write_bytes(code)
    _engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(name))


def _compile(source: str, vectorize: bool) -> bytes:
    machine = _machine(3 if vectorize else 1)
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(2 if vectorize else 1)
    options.loop_vectorization = vectorize
    options.loop_unrolling = False  # it doubles the time to compile, for no gain
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
