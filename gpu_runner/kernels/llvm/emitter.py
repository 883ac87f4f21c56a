"""Builds functions in LLVM IR, and compiles them for the host through a cache on disk."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding, ir

from tilewright.core.files import atomic_write, stable_hash
from tilewright.gpu_runner.kernels.sources import cache_folder, source_hash

Value = Any  # an llvmlite value, or a Python int in place of an i64 constant

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32 = ir.HalfType(), ir.FloatType()
_STORAGE_TYPES = {"fp32": F32, "fp16": F16, "bf16": I16, "fp8": I8, "bf8": I8, "int64": I64}


class JitFunction(NamedTuple):
    name: str
    parameters: Sequence[str]
    call: Callable[..., None]  # releases the GIL


def _i64(value: Value) -> Value:
    return I64(value) if isinstance(value, int) else value


def _signature(arguments: int) -> Any:
    return ir.FunctionType(ir.VoidType(), [I64] * arguments)


class Emitter:
    """Builds one function. Its arguments, such as `emitter["m"]`, are i64, even the addresses."""

    def __init__(self, name: str, parameters: Sequence[str]) -> None:
        function = ir.Function(ir.Module(), _signature(len(parameters)), name)
        self._name, self._arguments = name, dict(zip(parameters, function.args, strict=True))
        self._entry = ir.IRBuilder(function.append_basic_block("entry"))
        self._body = function.append_basic_block("body")
        self.ir = ir.IRBuilder(self._body)

    def __getitem__(self, parameter: str) -> Value:
        return self._arguments[parameter]

    def compile(self, vectorize: bool = False) -> JitFunction:
        self._entry.branch(self._body)
        self.ir.ret_void()
        address = load_function(self._name, str(self.ir.module), vectorize)
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self._arguments))
        return JitFunction(self._name, tuple(self._arguments), prototype(address))

    def call(self, function: JitFunction, *arguments: Value) -> None:
        module = self.ir.module
        if function.name not in module.globals:
            ir.Function(module, _signature(len(function.parameters)), function.name)
        self.ir.call(module.globals[function.name], [_i64(argument) for argument in arguments])

    def variable(self, initial: Value) -> Value:
        slot = self._entry.alloca(initial.type)
        self.ir.store(initial, slot)
        return slot

    def index(self, row: Value, stride: Value, column: Value = 0) -> Value:
        """Return row * stride + column."""
        return self.ir.add(self.ir.mul(_i64(row), _i64(stride)), _i64(column))

    def add(self, a: Value, b: Value) -> Value:
        return self.ir.add(_i64(a), _i64(b))

    def sub(self, a: Value, b: Value) -> Value:
        return self.ir.sub(_i64(a), _i64(b))

    def less(self, a: Value, b: Value) -> Value:
        return self.ir.icmp_signed("<", _i64(a), _i64(b))

    def minimum(self, a: Value, b: Value) -> Value:
        return self.ir.select(self.less(a, b), _i64(a), _i64(b))

    def maximum(self, a: Value, b: Value) -> Value:
        return self.ir.select(self.less(a, b), _i64(b), _i64(a))

    def ceil_div(self, a: Value, b: Value) -> Value:
        return self.ir.sdiv(self.sub(self.add(a, b), 1), _i64(b))

    def divmod(self, a: Value, b: Value) -> tuple[Value, Value]:
        return self.ir.sdiv(a, _i64(b)), self.ir.srem(a, _i64(b))

    @contextmanager
    def repeat(self, current: Callable[[], Value], stop: Value) -> Iterator[Value]:
        """Emit a loop that runs the block with the value of `current()`, while that is < `stop`."""
        test, body, after = (self.ir.append_basic_block() for _ in range(3))
        self.ir.branch(test)
        self.ir.position_at_end(test)
        value = current()
        self.ir.cbranch(self.less(value, stop), body, after)
        self.ir.position_at_end(body)
        yield value
        self.ir.branch(test)
        self.ir.position_at_end(after)

    @contextmanager
    def loop(self, stop: Value, start: Value = 0, step: int = 1) -> Iterator[Value]:
        counter = self.variable(_i64(start))
        with self.repeat(lambda: self.ir.load(counter), stop) as value:
            yield value
            self.ir.store(self.ir.add(value, I64(step), flags=["nsw"]), counter)

    def tasks(self, count: Value) -> Any:
        """Emit a loop over the tasks, of `count`, that this thread takes from a shared counter."""
        shared = self.address(self["counter"], 0, "int64")
        return self.repeat(lambda: self.ir.atomic_rmw("add", shared, I64(1), "monotonic"), count)

    def address(self, base: Value, offset: Value, dtype: str = "fp32") -> Value:
        return self.ir.gep(
            self.ir.inttoptr(base, _STORAGE_TYPES[dtype].as_pointer()), [_i64(offset)]
        )

    def advance(self, base: Value, offset: Value, dtype: str = "fp32") -> Value:
        """Return `address(...)` as an integer, which can be passed to another function."""
        return self.ir.ptrtoint(self.address(base, offset, dtype), I64)

    def load(self, base: Value, offset: Value, dtype: str = "fp32") -> Value:
        """Load an element and convert it to fp32."""
        stored = self.ir.load(self.address(base, offset, dtype))
        if dtype == "bf16":  # the top half of an fp32
            return self.ir.bitcast(self.ir.shl(self.ir.zext(stored, I32), I32(16)), F32)
        if dtype == "bf8":  # the top half of an fp16
            stored = self.ir.bitcast(self.ir.shl(self.ir.zext(stored, I16), I16(8)), F16)
        if dtype == "fp8":  # an fp16 with one exponent bit fewer, and a bias lower by 8
            bits = self.ir.and_(self.ir.shl(self.ir.sext(stored, I16), I16(7)), I16(~0x4000))
            return self.ir.fmul(self.ir.fpext(self.ir.bitcast(bits, F16), F32), F32(2**8))
        return self.ir.fpext(stored, F32)

    def store(self, value: Value, base: Value, offset: Value, dtype: str = "fp32") -> None:
        if dtype == "bf16":  # round to nearest, ties to even
            bits = self.ir.bitcast(value, I32)
            half = self.ir.add(self.ir.and_(self.ir.lshr(bits, I32(16)), I32(1)), I32(0x7FFF))
            stored = self.ir.trunc(self.ir.lshr(self.ir.add(bits, half), I32(16)), I16)
        else:
            stored = self.ir.fptrunc(value, _STORAGE_TYPES[dtype])
        self.ir.store(stored, self.address(base, offset, dtype))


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
    """Return the process's one JIT engine, in which functions can call each other."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(0))


def load_function(name: str, source: str, vectorize: bool) -> int:
    """Compile the IR in `source`, and return the address of its function `name`."""
    settings = (
        vectorize,
        source_hash("llvm.emitter"),
        binding.llvm_version_info,
        _host(),
    )
    path = cache_folder() / "cpu" / stable_hash(source, settings)
    if path.exists():
        code = path.read_bytes()
    else:
        code = _compile(source, vectorize)
        # If the cache cannot be written, the code is just compiled again next time.
        with suppress(OSError), atomic_write(path) as scratch:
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
    options.loop_unrolling = False  # it doubles the compile time, for no gain
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
