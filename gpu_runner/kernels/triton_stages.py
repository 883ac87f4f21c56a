"""Takes a Triton kernel from source to code, with `triton.compile` or by a faster way."""

import tempfile
from typing import Any, NamedTuple, Self

_TESTED_TRITONS = ("3.6", "3.7", "3.8", "3.9")  # the stages are not a public interface


class Compiled(NamedTuple):
    assembly: str  # PTX or AMDGCN
    code: bytes
    metadata: dict[str, Any]

    @classmethod
    def of(cls, kernel: Any) -> Self:
        """Return the parts of what `triton.compile` returned."""
        assembly = kernel.asm["amdgcn" if kernel.metadata.target.backend == "hip" else "ptx"]
        return cls(assembly, kernel.kernel, kernel.metadata._asdict())


def compile_whole(source: Any, target: Any, options: dict[str, Any]) -> Compiled:
    """Call `triton.compile`, which honours every hook and override that a user's kernel may use."""
    import triton

    # Triton's own cache would also keep every intermediate form, at ten times the size.
    with tempfile.TemporaryDirectory() as scratch, triton.knobs.cache.scope():
        triton.knobs.cache.dir = scratch
        return Compiled.of(triton.compile(source, target=target, options=options))


class _Build(NamedTuple):
    """What a build leaves for the next, which may differ from it only in `num_stages`."""

    key: object
    ttir: str
    ttgir: str
    compiled: Compiled


class StageRunner:
    """Runs the stages of `triton.compile` in memory, to the same code, for the built-in kernels.

    That saves a hash of Triton's library, and a file for each intermediate form. It also reuses the
    last build. Without AMD's scheduling hints, which no built-in kernel has, `num_stages` is read
    only between TTIR and TTGIR. So builds that differ in nothing else have the same TTIR, and if no
    load can be pipelined, the same TTGIR and code too.
    """

    def __init__(self) -> None:
        self._last: _Build | None = None

    def compile(self, source: Any, target: Any, options: dict[str, Any]) -> Compiled:
        import triton

        if ".".join(triton.__version__.split(".")[:2]) not in _TESTED_TRITONS:
            return compile_whole(source, target, options)
        from triton._C.libtriton import ir
        from triton.compiler import make_backend

        backend, context, stages = make_backend(target), ir.context(), dict[str, Any]()
        parsed = backend.parse_options(options)
        backend.add_stages(stages, parsed, source.language)
        make_ttir, make_ttgir, make_llir, make_assembly, make_code = stages.values()
        ir.load_dialects(context)
        backend.load_dialects(context)
        metadata = {"target": target, **vars(parsed)}

        key = source.fn, source.hash(), {**metadata, "num_stages": None}
        last = self._last if self._last and self._last.key == key else None
        if last:
            with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
                print(last.ttir, file=file, flush=True)
                module = ir.parse_mlir_module(file.name, context)
            module.context, ttir = context, last.ttir
        else:
            built_ins = backend.get_codegen_implementation(parsed), backend.get_module_map()
            module = make_ttir(source.make_ir(target, parsed, *built_ins, context), metadata)
            ttir = str(module)
        module = make_ttgir(module, metadata)
        ttgir = module.str_nodebug()
        if last and last.ttgir == ttgir:
            return last.compiled
        assembly = make_assembly(make_llir(module, metadata), metadata)
        compiled = Compiled(assembly, make_code(assembly, metadata), metadata)
        self._last = _Build(key, ttir, ttgir, compiled)
        return compiled
