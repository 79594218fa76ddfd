"""What the expressions in the TOML files can call, for objects that take more than one step."""

import contextlib
import pickle
import subprocess
import sys
import threading
from importlib import import_module as import_module
from itertools import cycle as cycle
from pathlib import Path
from random import Random as Random
from tempfile import TemporaryDirectory as TemporaryDirectory

import numpy as np

import cudrv
from benchmarks.harness import AXPY_PTX as AXPY_PTX, SIGNATURE as SIGNATURE
from tests.support.triton_cache import cached_kernel as cached_kernel

KERNELS = Path(__file__).with_name("kernels.cu")
_SHARE_HANDLES = """
import pickle, sys, cudrv
ctx = cudrv.Context(0)
shared = ctx.alloc_shareable(256, "float32"), ctx.new_event(interprocess=True)
pickle.dump([each.ipc_handle() for each in shared], sys.stdout.buffer)
sys.stdout.flush()
sys.stdin.read()
"""


def after(_, value):
    """Return `value`, which lets an expression do something first."""
    return value


def graph_of(count, s, f, *args):
    """A graph of `count` launches."""
    with s.capture() as graph:
        for _ in range(count):
            f.launch(*args)
    return graph


@contextlib.contextmanager
def handles_from_another_process():
    """The IPC handles of an array and an event, which stay valid in the block."""
    command, pipe = [sys.executable, "-c", _SHARE_HANDLES], subprocess.PIPE
    folder = Path(cudrv.__file__).parents[1]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=folder) as process:
        yield pickle.load(process.stdout)


@contextlib.contextmanager
def _meanwhile(action, only_queues=False):
    """Have `action(wait)` stay in `wait` for the length of the block, or queue a call that does."""
    began, ended = threading.Event(), threading.Event()
    thread = threading.Thread(target=action, args=(lambda: (began.set(), ended.wait()),))
    thread.start()
    try:
        if not began.wait(20):
            raise TimeoutError("The other thread did not start its work.")
        if only_queues:  # Or the rest of its call would count as the block's.
            thread.join()
        yield
    finally:
        ended.set()
        thread.join()


def capture_on_another_thread(stream):
    """A block during which another thread captures `stream`."""

    def capture(wait):
        with stream.capture():
            wait()

    return _meanwhile(capture)


def running_host_function(stream):
    """A block during which a host function runs on `stream`."""
    return _meanwhile(stream.launch_host_function, only_queues=True)


@contextlib.contextmanager
def cupy_capture(stream):
    """Capture a CuPy stream. The list that this yields gets the graph at the end of the block."""
    with stream:
        stream.begin_capture()
        try:
            yield (made := [])
        finally:
            made.append(stream.end_capture())


def cupy_graph_of(count, stream, kernel, args):
    """CuPy's graph of `count` launches."""
    with cupy_capture(stream) as made:
        for _ in range(count):
            kernel((1,), (256,), args)
    return made[0]


def cupy_texture(cupy, image):
    """CuPy's texture of a copy of a 2-D float32 array."""
    texture, runtime = cupy.cuda.texture, cupy.cuda.runtime
    channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    memory = texture.CUDAarray(channel, *np.shape(image)[::-1])
    memory.copy_from(image)
    resource = texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=memory)
    sampling = texture.TextureDescriptor((runtime.cudaAddressModeClamp,) * 2)
    return texture.TextureObject(resource, sampling)


def given_out(stream):
    """The stream, after other code has read its handle and so could capture it."""
    stream.__cuda_stream__()
    return stream
