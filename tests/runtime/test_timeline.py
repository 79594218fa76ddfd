"""A timeline's fences and a context's timelines, which may change while they are read."""

import gc

from cudrv._gpu.runtime.timeline import MAX_FENCES, Timeline, live_timelines
from tests.stress.signals import signalled


def test_a_full_list_of_fences_may_be_polled_at_any_step_of_adding_one(driver, ctx, stream):
    queue, tried = stream._state.timeline, []

    def poll():
        queue.has_finished(queue.last_fenced)

    def is_next(place):
        return not struck and place not in tried

    while True:
        with ctx._state.current():
            for _ in range(MAX_FENCES):
                queue.fence()
            with signalled(is_next, poll) as struck:
                fence = queue.fence()
        assert queue.fences[-1] == fence
        if not struck:
            break
        tried += struck
    assert any(name == "Timeline._keep" for name, *_ in tried)


def test_timelines_are_listed_while_the_collector_removes_some(ctx):
    thresholds, state = gc.get_threshold(), ctx._state
    gc.collect(), gc.disable()
    try:
        for _ in range(3000):  # That is more than Python keeps spare tuples for.
            garbage = [Timeline(state, 0)]
            garbage.append(garbage)
        del garbage
        gc.set_threshold(gc.get_count()[0] + 100), gc.enable()
        assert ctx.default_stream._state.timeline in live_timelines(state)
    finally:
        gc.set_threshold(*thresholds), gc.enable()
