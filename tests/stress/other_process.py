"""The operations that need another process, for the tests that try every step of them."""

import contextlib
import pickle
import subprocess
import sys

_EXPORTER = """
import pickle, sys, cudrv
ctx = cudrv.Context(0)
shared = ctx.alloc_shareable(8, "int32"), ctx.new_event(interprocess=True)
pickle.dump([each.ipc_handle() for each in shared], sys.stdout.buffer)
sys.stdout.flush()
sys.stdin.read()
"""


@contextlib.contextmanager
def opening_operations():
    """Operations that open an array and an event of a process that lasts as long as the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _EXPORTER], **pipes) as exporter:
        array, event = pickle.load(exporter.stdout)
        yield {
            "array": lambda w: w.ctx.open_ipc_array(array),
            "event": lambda w: w.ctx.open_ipc_event(event),
        }
