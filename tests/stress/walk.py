"""A stateful test: create, use, close and drop in a seeded random order, beside a NumPy model.

It draws from `random`, not from Hypothesis, so that several can run at once and for long.
"""

import contextlib
import gc
import itertools
import os
import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import cudrv
from tests.stress.operations import ViaDlpack
from tests.stress.rig import in_a_cycle, kernel_file
from tests.stress.signals import ignore_interrupted_finalisers, interrupt, signalled

N = 256
CONFIG = cudrv.LaunchConfig.for_num_elems(N)
_MOST_OF_A_KIND = {"arrays": 10, "streams": 3, "events": 3, "kernels": 2, "replays": 3}
_MOST_OF_A_KIND["textures"] = 2


class Entry(NamedTuple):
    """An object, with an array's values or with what a replay does to them."""

    real: object
    model: object = None


class Walk:
    """One sequence. If `alone`, it hops between threads, and may wait for the whole context.

    With `interrupts`, a handle may leak.
    """

    def __init__(self, rig, seed, *, alone, interrupts=False):
        self.rig, self.seed, self.alone, self.interrupts = rig, seed, alone, interrupts
        self.random = random.Random(seed)
        self.live = {kind: [] for kind in _MOST_OF_A_KIND}
        self.history, self.gate = deque(maxlen=30), None

    def run(self, steps):
        self.ctx = cudrv.Context(0)
        self.ctx.event_tracking = True
        ignore_interrupted_finalisers()
        names = sorted(name for name in dir(self) if name.startswith("step_"))
        if not self.interrupts:
            names.remove("step_interrupt")
        if os.environ.get("CUDRV_CHECK_BOUNDS"):  # A checked launch waits a second for each gate.
            names.remove("step_delay")
        weights = [getattr(getattr(self, name), "weight", 4) for name in names]
        with contextlib.ExitStack() as stack:
            threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(2 * self.alone)]
            for name in self.random.choices(names, weights, k=steps):
                self.history.append(name)
                thread, step = self.random.choice([None, *threads]), getattr(self, name)
                try:
                    thread.submit(step).result() if thread else step()
                except Exception as error:
                    error.add_note(f"Seed {self.seed}, after {' '.join(self.history)}")
                    raise
        for array in self.live["arrays"]:
            self.check(array)
        self.open_gate()
        self.live = self.ctx = None

    def keep(self, kind, real, model=None):
        entries = self.live[kind]
        if len(entries) == _MOST_OF_A_KIND[kind]:
            del entries[self.random.randrange(len(entries))]
        entries.append(Entry(real, model))

    def pick(self, kind):
        if not self.live[kind]:
            getattr(self, f"step_new_{kind[:-1]}")()
        return self.random.choice(self.live[kind])

    def stream(self):
        special = self.random.choice([None] * 6 + ["default_stream", "per_thread_stream"])
        return getattr(self.ctx, special) if special else self.pick("streams").real

    def operands(self):
        """A destination and a source of N elements each, which are the same or do not overlap."""
        return [self.part(self.pick("arrays")) for _ in range(2)]

    def part(self, array):
        start = N * self.random.randrange(len(array.model) // N)
        if len(array.model) == N:
            return array
        return Entry(array.real[start : start + N], array.model[start : start + N])

    def values(self, count):
        return np.arange(count, dtype="int32") * self.random.randrange(100)

    def model_add(self, out, source, value):
        if not self.rig.driver:  # The recording driver copies and fills, but runs no kernel.
            out[:] = source + np.int32(value)

    def check(self, array):
        np.testing.assert_array_equal(self.stream().clone_dtoh(array.real), array.model)

    def step_new_array(self):
        count, stream = N * self.random.choice([1, 1, 2, 3]), self.stream()
        way, model = self.random.randrange(12), self.values(count)
        if way < 3:
            return self.keep("arrays", stream.alloc_zeros(count, "int32"), model * 0)
        if way < 10:
            return self.keep("arrays", stream.clone_htod(model), model)
        array = (self.ctx.alloc_managed if way == 10 else self.ctx.alloc_shareable)(count, "int32")
        stream.memcpy_htod(model, array)
        return self.keep("arrays", array, model)

    def step_new_stream(self):
        forks = self.live["streams"] and self.random.random() < 0.5
        self.keep("streams", self.stream().fork() if forks else self.ctx.new_stream())

    def step_new_green_stream(self):
        self.keep("streams", self.ctx.new_green_streams(8)[0])

    def step_new_texture(self):
        source = self.part(self.pick("arrays"))
        self.keep("textures", self.stream().new_texture(source.real), source.model.copy())

    def step_texture_copy(self):
        texture, array = self.pick("textures"), self.part(self.pick("arrays"))
        source, out = self.random.sample([texture, array], 2)
        self.stream().memcpy_dtod(source.real, out.real)
        out.model[:] = source.model

    def step_columns(self):
        """A fill of some columns, and a 2-D copy of others over it."""
        out, source = (Entry(*(each.reshape(16, 16) for each in side)) for side in self.operands())
        value = self.random.randrange(9)
        self.stream().fill(out.real[:, :8], value)
        out.model[:, :8] = value
        self.stream().memcpy_dtod(source.real[:, 12:], out.real[:, 2:6])
        out.model[:, 2:6] = source.model[:, 12:]

    def step_using(self):
        (out, source), kernel = self.operands(), self.pick("kernels").real
        with self.stream().using(out.real, source.real):
            kernel.launch(CONFIG, out.real.ptr, source.real.ptr, 1, N)
        self.model_add(out.model, source.model, 1)

    def step_branch(self):
        (out, source), kernel = self.operands(), self.pick("kernels").real
        stream, is_taken = self.ctx.new_stream(), self.random.randrange(2)
        flag = stream.clone_htod(np.full(1, is_taken, "int32"))
        with stream.capture() as graph:
            side = self.random.choice([stream, stream.fork()])
            with self.random.choice([stream.capture_if, stream.capture_while])(flag):
                kernel.launch(CONFIG, out.real, source.real, 1, N, stream=side)
                stream.memset_zeros(flag)
        graph.launch()
        if is_taken:
            self.model_add(out.model, source.model, 1)

    def step_forks(self):
        """Kernels on parallel branches, and then a change of one's output unless that races."""
        kernel, stream = self.pick("kernels").real, self.pick("streams").real
        works = [self.operands() for _ in range(2)]
        with stream.capture() as graph:
            for (out, source), branch in zip(works, [stream.fork(), stream], strict=True):
                kernel.launch(CONFIG, out.real, source.real, 1, N, stream=branch)
        for out in (works[1][0], self.operands()[0]):
            graph.kernels[1].set_arg(0, out.real)
            try:
                graph.launch(self.stream())
            except ValueError:
                assert out is not works[1][0]
                assert out.real.ptr in [each.real.ptr for each in works[0]]
                return
            self.model_add(works[0][0].model, works[0][1].model, 1)
            self.model_add(out.model, works[1][1].model, 1)

    def step_pipeline(self):
        """An upload, a kernel and a download, each on any stream."""
        out, kernel = self.operands()[0], self.pick("kernels").real
        before, after = self.ctx.alloc_pinned((2, N), "int32")
        before[:] = out.model[:] = self.values(N)
        self.stream().memcpy_htod(before, out.real, blocking=False)
        kernel.launch(CONFIG, out.real, out.real, 1, N, stream=self.stream())
        self.model_add(out.model, out.model, 1)
        self.stream().memcpy_dtoh(out.real, after)
        np.testing.assert_array_equal(after, out.model)

    def step_new_event(self):
        self.keep("events", self.stream().record_event(timing=self.random.random() < 0.5))

    def step_new_kernel(self):
        with cudrv.Context(0) as ctx, ctx.load_module(kernel_file("basics")) as module:
            self.keep("kernels", module.load_function("add"))

    def step_new_replay(self):
        """A graph or a builder, over views of its own, which no other step closes."""
        (out, source), value = self.operands(), self.random.randrange(9)
        kernel, stream = self.pick("kernels").real, self.pick("streams").real
        arguments = out.real[:], source.real[:], value, N
        effect = out.model, source.model, value
        if self.random.random() < 0.5:
            return self.keep("replays", kernel.launch_builder().args(*arguments), effect)
        with stream.capture() as graph:
            kernel.launch(CONFIG, *arguments[:2], 0, N)
            self.step_drop()
        graph.kernels[0].set_arg(2, value)
        return self.keep("replays", graph, effect)

    def step_view(self):
        array = self.part(self.pick("arrays"))
        self.keep("arrays", array.real.view("uint8").view("int32").reshape(-1), array.model)

    def step_clone(self):
        array = self.pick("arrays")
        self.keep("arrays", self.stream().clone_dtod(array.real), array.model.copy())

    def step_launch(self):
        (out, source), value = self.operands(), self.random.randrange(9)
        kernel, stream = self.pick("kernels").real, self.stream()
        for _ in range(self.random.choice([1, 2])):  # The second takes the fast path.
            kernel.launch(CONFIG, out.real, source.real, value, N, stream=stream)
            self.model_add(out.model, source.model, value)

    def step_replay(self):
        replay, effect = self.pick("replays")
        replay.launch(*([] if isinstance(replay, cudrv.Graph) else [CONFIG]), self.stream())
        self.model_add(*effect)

    def step_copy(self):
        out, source = self.operands()
        if out.real.ptr != source.real.ptr:
            self.stream().memcpy_dtod(source.real, out.real)
            out.model[:] = source.model

    def step_fill(self):
        array = self.part(self.pick("arrays"))
        self.stream().memset_zeros(array.real)
        array.model[:] = 0

    def step_upload(self):
        array, pinned = self.pick("arrays"), self.random.random() < 0.2
        array.model[:] = self.values(len(array.model))
        host = self.ctx.alloc_pinned(len(array.model), "int32") if pinned else array.model.copy()
        host[:] = array.model
        self.stream().memcpy_htod(host, array.real, blocking=not pinned)

    def step_check(self):
        self.check(self.pick("arrays"))

    def step_export(self):
        array = self.pick("arrays")
        self.check(Entry(ViaDlpack(array.real), array.model))

    def step_short_lived_stream(self):
        (out, source), value = self.operands(), self.random.randrange(9)
        with self.ctx.new_stream() as stream:
            temporary = stream.clone_dtod(source.real)
            self.pick("kernels").real.launch(CONFIG, out.real, temporary, value, N, stream=stream)
        self.model_add(out.model, source.model, value)

    def step_pinned_view(self):
        """A download, and an upload from some view of it, with no wait in between."""
        (out, source), stream = self.operands(), self.stream()
        pinned = self.ctx.alloc_pinned((16, N // 16), "int32")
        view = self.random.choice([np.asarray, np.transpose, np.flipud])
        stream.memcpy_dtoh(source.real, pinned, blocking=False)
        stream.memcpy_htod(view(pinned), out.real)
        out.model[:] = view(source.model.reshape(pinned.shape)).flatten()

    def step_open_capture(self):
        """Other steps run on another thread while this one captures."""
        steps = [self.step_launch, self.step_new_array, self.step_copy, self.step_drop]
        steps += [self.step_check, self.step_pinned_view, self.step_short_lived_stream]
        self.pick("kernels")
        with self.ctx.new_stream().capture(), ThreadPoolExecutor(1) as thread:
            for step in self.random.choices(steps, k=3):
                thread.submit(step).result()

    def step_interrupt(self):
        """Work on one array is cut short at a random place, and the array is then written anew."""
        (out, source), stream, other = self.operands(), self.stream(), self.ctx.new_stream()
        kernel, host = self.pick("kernels").real, self.values(N)
        places = itertools.count(-self.random.randrange(250))
        with (
            contextlib.suppress(KeyboardInterrupt),
            signalled(lambda _: not next(places), interrupt),
        ):
            stream.memcpy_htod(host[::-1], out.real)
            with other.capture() as graph:
                kernel.launch(CONFIG, out.real, source.real, 1, N, stream=other.fork())
            graph.launch()
            stream.memcpy_dtod(stream.clone_dtod(source.real), out.real)
        self.stream().memcpy_htod(host, out.real)
        out.model[:] = host

    def step_delay(self):
        self.open_gate()
        self.gate = self.rig.hold(self.pick("streams").real)
        # On a GPU many steps wait for the context, and an open gate still delays what follows it.
        self.gate.open_on_wait() if self.rig.driver else self.open_gate()

    def open_gate(self):
        if self.gate:
            self.gate.release()
        self.gate = None

    def step_order(self):
        stream, event = self.stream(), self.pick("events").real
        self.random.choice([stream.wait, lambda _: event.record(stream)])(event)
        stream.join(self.stream())

    def step_wait(self):
        subjects = [self.stream(), self.pick("events").real]
        self.random.choice(subjects).is_complete()
        self.random.choice(subjects + [self.ctx] * self.alone).synchronize()

    def step_host_function(self):
        self.stream().launch_host_function(list, [self.pick("arrays").real])

    def take(self):
        entries = self.live[self.random.choice(sorted(self.live))]
        return entries.pop(self.random.randrange(len(entries))).real if entries else None

    def step_drop(self):
        self.random.choice([id, in_a_cycle])(self.take())

    def step_close(self):
        subject = self.take()
        if not hasattr(subject, "close"):
            return
        subject.close(), subject.close(), repr(subject)
        uses = {cudrv.DeviceArray: self.stream().memset_zeros, cudrv.Graph: cudrv.Graph.launch}
        uses[cudrv.Texture] = self.stream().clone_dtoh
        try:
            uses.get(type(subject), lambda each: each.synchronize())(subject)
        except ValueError as error:
            assert "closed" in str(error), error
        else:
            raise AssertionError(f"{subject} still works")

    def step_collect(self):
        gc.collect(1)
        if self.alone and self.random.random() < 0.2:
            self.ctx.trim_memory()

    step_launch.weight = step_new_array.weight = 12
    step_new_kernel.weight = step_new_stream.weight = step_collect.weight = 1
    step_new_green_stream.weight = step_new_texture.weight = step_branch.weight = 1
    step_forks.weight = step_pipeline.weight = 2
