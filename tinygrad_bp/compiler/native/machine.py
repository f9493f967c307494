"""The processor that we are on, and LLVM, which turns text into code for it."""

import os
import threading
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

_MOST_THREADS = 8
_compiling = threading.Lock()


class Machine(NamedTuple):
    """What the loops are shaped for."""

    features: str
    vector_bytes: int
    registers: int
    threads: int


@cache
def host() -> Machine:
    """This processor, less what TINYGRAD_BP_DISABLE names, with at most TINYGRAD_BP_THREADS."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    found = llvm.get_host_cpu_features()
    disabled = os.environ.get("TINYGRAD_BP_DISABLE", "").replace(",", " ").split()
    # Each of these needs those before it.
    widest = 0
    for feature in ("avx", "avx2", "avx512f"):
        if not found.get(feature) or feature in disabled:
            break
        widest += 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = int(os.environ.get("TINYGRAD_BP_THREADS") or cores or 1)
    return Machine(
        features=",".join([found.flatten(), *(f"-{feature}" for feature in disabled)]),
        vector_bytes=(16, 16, 32, 64)[widest],
        registers=32 if widest == 3 or found.get("neon") else 16,
        threads=max(1, min(threads, _MOST_THREADS)),
    )


def compile_module(text: str) -> Any:
    """An engine that holds the module's machine code for as long as it lives.

    The text is already in the shape that we want, so only code generation runs, with no fast-math.
    """
    features = host().features
    with _compiling:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)
        module = llvm.parse_assembly(text)
        module.verify()
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
    return engine
