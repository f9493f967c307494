"""Loads the native loop that runs tables of kernels, and keeps its worker threads."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from tinygrad_bp.compiler.native.machine import compile_module, host

_PATIENCE = 2_000_000  # Looks for work before a worker sleeps: about a millisecond.


class Driver:
    """`run(plan, count)` runs a table, without the interpreter lock."""

    def __init__(self) -> None:
        engine = compile_module(files(__package__).joinpath("driver.ll").read_text("utf-8"))
        self.run: Callable[..., int] = ctypes.CFUNCTYPE(ctypes.c_int)(
            engine.get_function_address("run")
        )
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
        self._work = signature(engine.get_function_address("work"))
        engine.detach()  # Never freed: a worker may be inside it when Python exits.
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._alarms: dict[int, threading.Event] = {}

    def wake(self) -> None:
        """Have the workers look for work."""
        for part in range(1, host().threads):
            alarm = self._alarms.get(part)
            if alarm is None:
                alarm = self._alarms[part] = threading.Event()
                threading.Thread(target=self._serve, args=(part, alarm), daemon=True).start()
            if not alarm.is_set():
                alarm.set()

    def _serve(self, part: int, alarm: threading.Event) -> None:
        while alarm.wait():
            self._work(part, _PATIENCE)
            alarm.clear()


driver = cache(Driver)
