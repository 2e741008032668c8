"""LLVM text to object code, and object code into this process."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from llvmlite import binding as llvm

from saturate.ir.errors import Error
from saturate.process.forking import hold_at_fork
from saturate.target.machine import Machine
from saturate.target.system import WINDOWS, load_compiler_support, system_of

# llvmlite holds this lock during each call into LLVM, also in finalizers.
hold_at_fork(llvm.ffi.lib._lock._lock)

# A linker keeps about 7 KB for each library that it ever loaded, so linkers are retired too.
_LIBRARIES_PER_LINKER = 64
_serial = itertools.count()


def object_code(llvm_text: str, machine: Machine, full: bool = False) -> bytes:
    """An object file. `full` runs LLVM's scalar optimizations, which explicit vectors can spare."""
    with _optimized(llvm_text, machine, full) as (target, module):
        return target.emit_object(module)


class Background(ThreadPoolExecutor):
    """Generates the code of a large module's parts on another thread, while Python writes on."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(1, "saturate-llvm")
        self._machine = machine
        self._results: list[Callable[[], bytes]] = []

    def add(self, llvm_text: str, full: bool) -> None:
        generate = functools.partial(object_code, llvm_text, self._machine, full)
        try:
            self._results.append(self.submit(generate).result)
        except RuntimeError:  # no thread starts while Python exits
            self._results.append(generate)

    def code(self) -> list[bytes]:
        return [result() for result in self._results]

    def __exit__(self, *exception: object) -> None:
        self.shutdown(cancel_futures=True)


def linked_object(texts: Sequence[str], exports: Collection[str], machine: Machine) -> bytes:
    """One object file from the `optimized_text` of several modules. It shows only `exports`."""
    with _reported("compile"), llvm.create_context() as context:
        target = _target(machine.triple, machine.cpu, machine.features)
        with llvm.parse_assembly("", context) as module:
            module.triple, module.data_layout = target.triple, str(target.target_data)
            for text in texts:
                module.link_in(llvm.parse_assembly(text, context))
            for symbol in *module.functions, *module.global_variables:
                if not symbol.is_declaration and symbol.name not in exports:
                    symbol.linkage = "internal"
            module.verify()
            return target.emit_object(module)


def optimized_text(llvm_text: str, machine: Machine, full: bool = False) -> str:
    """The module that `object_code` generates code from."""
    with _optimized(llvm_text, machine, full) as (_, module):
        return str(module)


def assembly(llvm_text: str, machine: Machine, full: bool = False) -> str:
    """What `object_code` holds, as text."""
    with _optimized(llvm_text, machine, full) as (target, module):
        return target.emit_assembly(module)


class Library:
    """Loaded object code. It is unloaded when this is collected."""

    def __init__(
        self,
        code: bytes,
        exports: Iterable[str],
        imports: Mapping[str, int],
        parts: Iterable[bytes] = (),
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in code, *parts:
            builder.add_object_img(image)
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        number = next(_serial)
        with _reported("load"):
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            self._tracker = builder.link(linker, f"library{number}")
        # The finalizer keeps both out of reference cycles, whose members die in any order.
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


def _unload(tracker: Any, linker: Any) -> None:
    tracker.close()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    load_compiler_support()
    triple = llvm.get_process_triple()
    target, newer = _target(triple, "", ""), system_of(triple) is not WINDOWS  # it lacks JITLink
    return llvm.create_lljit_compiler(target, use_jit_link=newer, suppress_errors=True)


@functools.lru_cache(maxsize=8)
def _target(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # Windows has no table of addresses, so only the large model reaches symbols at any distance.
    # ELF spares the linker COFF's demands on the order of sections, and changes no call.
    suffix, model = ("-elf", "large") if system_of(triple) is WINDOWS else ("", "small")
    return llvm.Target.from_triple(triple + suffix).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel=model
    )


@contextlib.contextmanager
def _reported(action: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise Error(f"LLVM could not {action} the generated code: {str(error).strip()}") from None


@contextlib.contextmanager
def _optimized(text: str, machine: Machine, full: bool) -> Iterator[tuple[Any, Any]]:
    # A context of its own, since a context never forgets a constant or a type.
    with (
        _reported("compile"),
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        target = _target(machine.triple, machine.cpu, machine.features)
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_interleaving = tuning.loop_unrolling = False
        with llvm.create_pass_builder(target, tuning) as builder:
            passes = builder.getModulePassManager() if full else _light_passes()
            try:
                passes.run(module, builder)
            finally:
                # Closing it would leak 55 KB: another base class's empty `_dispose` hides this one.
                llvm.newpassmanagers.NewPassManager._dispose(passes)
                passes.detach()
        yield target, module


def _light_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes
