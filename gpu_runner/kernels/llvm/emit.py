"""Loops, typed loads and stores, and a JIT: what any kernel in LLVM IR needs."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

Value = Any  # an llvmlite value; where it counts something, a Python int will do

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
F32 = ir.FloatType()
_STORED = {"fp32": F32, "fp16": ir.HalfType(), "bf16": I16}

_engines: list[Any] = []  # machine code lives as long as its engine


def _i64(value: Value) -> Value:
    return I64(value) if isinstance(value, int) else value


class Emitter:
    """Writes one function. Its arguments, addresses too, are all 64-bit integers."""

    def __init__(self, module: Any, name: str, arguments: int) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * arguments), name)
        self.arguments: Sequence[Value] = function.args
        self._entry = ir.IRBuilder(function.append_basic_block("entry"))
        self._body = function.append_basic_block("body")
        self.ir = ir.IRBuilder(self._body)

    def finish(self) -> None:
        self._entry.branch(self._body)
        self.ir.ret_void()

    def variable(self, initial: Value) -> Value:
        slot = self._entry.alloca(initial.type)
        self.ir.store(initial, slot)
        return slot

    def index(self, row: Value, stride: Value, column: Value = 0) -> Value:
        """row * stride + column."""
        return self.ir.add(self.ir.mul(_i64(row), _i64(stride)), _i64(column))

    def least(self, a: Value, b: Value) -> Value:
        return self.ir.select(self.ir.icmp_signed("<", _i64(a), _i64(b)), _i64(a), _i64(b))

    def ceil_div(self, a: Value, b: Value) -> Value:
        return self.ir.sdiv(self.ir.sub(self.ir.add(a, b), I64(1)), b)

    def divmod(self, a: Value, b: Value) -> tuple[Value, Value]:
        return self.ir.sdiv(a, b), self.ir.srem(a, b)

    @contextmanager
    def repeat(self, current: Callable[[], Value], stop: Value) -> Iterator[Value]:
        """Run the block with each new value of `current()` until one reaches `stop`."""
        test, body, after = (self.ir.append_basic_block() for _ in range(3))
        self.ir.branch(test)
        self.ir.position_at_end(test)
        value = current()
        self.ir.cbranch(self.ir.icmp_signed("<", value, _i64(stop)), body, after)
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

    def tasks(self, counter: Value, count: Value) -> Any:
        """A loop over those of `count` tasks that this thread takes from a shared counter."""
        shared = self.ir.inttoptr(counter, I64.as_pointer())
        return self.repeat(lambda: self.ir.atomic_rmw("add", shared, I64(1), "monotonic"), count)

    def address(self, base: Value, offset: Value, dtype: str = "fp32") -> Value:
        return self.ir.gep(self.ir.inttoptr(base, _STORED[dtype].as_pointer()), [_i64(offset)])

    def load(self, base: Value, offset: Value, dtype: str = "fp32") -> Value:
        """An element, as fp32."""
        stored = self.ir.load(self.address(base, offset, dtype))
        if dtype == "bf16":
            return self.ir.bitcast(self.ir.shl(self.ir.zext(stored, I32), I32(16)), F32)
        return self.ir.fpext(stored, F32)

    def store(self, value: Value, base: Value, offset: Value, dtype: str = "fp32") -> None:
        if dtype == "bf16":  # round to nearest, ties to even
            bits = self.ir.bitcast(value, I32)
            half = self.ir.add(self.ir.and_(self.ir.lshr(bits, I32(16)), I32(1)), I32(0x7FFF))
            stored = self.ir.trunc(self.ir.lshr(self.ir.add(bits, half), I32(16)), I16)
        else:
            stored = self.ir.fptrunc(value, _STORED[dtype])
        self.ir.store(stored, self.address(base, offset, dtype))


def compile_for_host(module: Any) -> dict[str, Callable[..., None]]:
    """The module's functions, by name. Calling one releases the GIL."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=3, jit=True
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(parsed, passes)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    _engines.append(engine)
    return {
        function.name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(function.args))(
            engine.get_function_address(function.name)
        )
        for function in module.functions
        if function.blocks
    }
