/* The steps around every piece of work: order it, submit it and stamp it. See work.py. */
#include "core.h"

#define COLLECT_AT_WEIGHT (16 << 20) /* As in timeline.py. */
#define MAX_WAITS 32

static inline bool needs_hold(const StreamRecord *stream, const Operand *operand) {
    return !(operand->is_current && operand->stream == stream->value &&
             operand->ordinal == stream->context->ordinal);
}

/* StreamState.wait_for_stream, within one context. */
static Outcome wait_for_all_of(StreamRecord *stream, StreamRecord *other) {
    ContextRecord *context = stream->context;
    int64_t event;
    if (!pop_number(context->spare_events, &event)) {
        PyObject *made = CALL_METHOD(context, names.new_event);
        as_number(made, &event);
        if (discard(made)) return FAILED;
    }
    int code;
    const char *call = "cuEventRecord";
    Py_BEGIN_ALLOW_THREADS;
    if (!(code = driver.cuEventRecord(event, other->value))) {
        call = "cuStreamWaitEvent";
        code = driver.cuStreamWaitEvent(stream->value, event, 0);
    }
    Py_END_ALLOW_THREADS;
    if (append_number(context->spare_events, event)) return FAILED;
    return code ? raise_driver_error(code, call) : DONE;
}

typedef struct {
    struct {
        Timeline *timeline;
        int64_t epoch;
    } waits[MAX_WAITS];
    int count;
    int64_t libraries[LIBRARIES];
    int library_count;
    bool borrows, is_tracked, is_shared, splits_epoch, is_unusual;
} Plan;

static void plan_wait(Plan *plan, Timeline *other, int64_t epoch) {
    if (plan->count == MAX_WAITS) plan->is_unusual = true;
    if (plan->is_unusual || epoch <= other->done) return;
    plan->waits[plan->count].timeline = (Timeline *)NEW(other);
    plan->waits[plan->count++].epoch = epoch;
}

static void plan_join(Plan *plan, const StreamRecord *stream, int64_t handle) {
    if (handle < 0 || handle == stream->value) return;
    for (int i = 0; i < plan->library_count; i++)
        if (plan->libraries[i] == handle) return;
    if (plan->library_count == LIBRARIES) plan->is_unusual = true;
    else plan->libraries[plan->library_count++] = handle;
}

static void plan_library(Plan *plan, const StreamRecord *stream, const Operand *operand) {
    plan->borrows |= needs_hold(stream, operand);
    plan->is_unusual |= operand->stream >= 0 && operand->ordinal != stream->context->ordinal;
    plan_join(plan, stream, operand->stream);
}

/* ordering.overlaps */
static inline bool overlaps(const Use *use, const Operand *operand) {
    return (use->start < operand->stop && operand->start < use->stop && operand->stop > 0) ||
           (use->start < 0 && 0 < operand->stop) || (operand->start < 0 && 0 < use->stop);
}

static inline void plan_allocation(Plan *plan, Timeline *timeline, const Operand *operand) {
    const Allocation *memory = operand->allocation;
    plan->is_tracked = true;
    plan->is_unusual |= memory->count >= memory->prune_at;
    if (memory->exported) {
        plan->is_shared = true;
        plan->is_unusual |= memory->context != timeline->context;
    }
    if (!memory->context->tracking) {
        if (memory->allocated_on && memory->allocated_on != timeline)
            plan_wait(plan, memory->allocated_on, memory->allocated_epoch);
        return;
    }
    if (memory->alias) {
        memory = memory->alias;
        plan->is_unusual |= memory->count >= memory->prune_at;
    }
    for (const Use *use = memory->uses; use < memory->uses + memory->count; use++) {
        if (use->timeline != timeline) {
            if ((operand->writes || use->writes) && overlaps(use, operand))
                plan_wait(plan, use->timeline, use->epoch);
        } else if ((use->start < operand->start || operand->stop < use->stop) && !use->merged) {
            plan->splits_epoch |= use->epoch == timeline->epoch && use->start < operand->stop &&
                                  operand->start < use->stop;
        }
    }
}

/* `drop_plan` must follow. */
static inline Outcome make_plan(Work *work, Plan *plan) {
    StreamRecord *stream = work->stream;
    plan->count = plan->library_count = 0;
    plan->borrows = plan->is_tracked = plan->is_shared = false;
    plan->splits_epoch = plan->is_unusual = false;
    for (EACH_OPERAND(work)) {
        if (each->allocation) plan_allocation(plan, stream->timeline, each);
        else plan_library(plan, stream, each);
    }
    if (!plan->is_shared) return DONE;
    int64_t handles[LIBRARIES];
    Outcome outcome = library_streams(work, stream->context, handles);
    for (int i = 0; i < LIBRARIES; i++) plan_join(plan, stream, handles[i]);
    return outcome;
}

static inline void drop_plan(Plan *plan) {
    while (plan->count) Py_DECREF(plan->waits[--plan->count].timeline);
}

static Outcome is_library_capturing(const Plan *plan, bool *capturing) {
    *capturing = false;
    for (int i = 0; !*capturing && i < plan->library_count; i++)
        if (is_capturing(plan->libraries[i], capturing)) return FAILED;
    return DONE;
}

/* ordering.would_be_captured. It may also be true of work that Python has to look at. */
Outcome would_be_captured(Work *work, bool *capturing) {
    if (is_capturing(work->stream->value, capturing)) return FAILED;
    work->is_uncaptured = !*capturing;
    bool is_shared = false;
    for (EACH_OPERAND(work)) is_shared |= !each->allocation || each->allocation->exported;
    if (*capturing || !is_shared) return DONE;
    Plan plan;
    Outcome outcome = make_plan(work, &plan);
    if (!outcome) outcome = is_library_capturing(&plan, capturing);
    *capturing |= plan.is_unusual;
    drop_plan(&plan);
    return outcome;
}

/* For a stream that cudrv is not capturing. */
Outcome is_in_foreign_capture(Work *work, bool *capturing) {
    *capturing = false;
    if (work->is_uncaptured || !work->stream->timeline->may_be_captured) return DONE;
    if (is_capturing(work->stream->value, capturing)) return FAILED;
    work->is_uncaptured = !*capturing;
    return DONE;
}

/* NEEDS_PYTHON if another library is capturing the stream, or if its handle names a new one. */
static Outcome check_stream(Work *work, bool may_be_new) {
    const Timeline *timeline = work->stream->timeline;
    int status = 0;
    int64_t id = timeline->stream_id;
    const char *call = "cuStreamIsCapturing";
    int code = 0;
    if (work->is_uncaptured && !may_be_new) return DONE;
    Py_BEGIN_ALLOW_THREADS;
    if (!work->is_uncaptured) code = driver.cuStreamIsCapturing(timeline->value, &status);
    if (!code && !status && may_be_new) {
        call = "cuStreamGetId";
        code = driver.cuStreamGetId(timeline->value, &id);
    }
    Py_END_ALLOW_THREADS;
    if (code && code != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return raise_driver_error(code, call);
    work->is_uncaptured = !code && !status;
    return work->is_uncaptured && id == timeline->stream_id ? DONE : NEEDS_PYTHON;
}

/* NEEDS_PYTHON may come after some waits, which are then merely repeated. */
static Outcome follow_plan(Work *work, const Plan *plan) {
    StreamRecord *stream = work->stream;
    Timeline *timeline = stream->timeline;
    bool splits_epoch = plan->splits_epoch && stream->context->has_many_streams;
    bool may_be_new = timeline->is_passed && (plan->is_tracked || plan->borrows);
    if (!(plan->count || splits_epoch || may_be_new || plan->library_count)) return DONE;
    Outcome outcome = check_stream(work, may_be_new);
    if (outcome) return outcome;
    bool capturing;
    if (is_library_capturing(plan, &capturing)) return FAILED;
    if (capturing) return NEEDS_PYTHON;
    for (int i = 0; i < plan->library_count; i++) {
        ContextRecord *context = stream->context;
        work->joined[i] = existing_stream(context, plan->libraries[i], context->is_primary);
        if (!work->joined[i] || wait_for_all_of(stream, work->joined[i])) return FAILED;
    }
    if (splits_epoch) outcome = fence(timeline, NULL);
    for (int i = 0; !outcome && i < plan->count; i++)
        if (!follows(timeline, plan->waits[i].timeline, plan->waits[i].epoch))
            outcome = wait_for(timeline, plan->waits[i].timeline, plan->waits[i].epoch);
    return outcome;
}

Outcome order(Work *work) {
    Timeline *timeline = work->stream->timeline;
    Outcome outcome = NEEDS_PYTHON;
    if (timeline->capture) {
        if (!timeline->capture->is_forked) return DONE;
    } else {
        Plan plan;
        if (make_plan(work, &plan)) outcome = FAILED;
        else if (!plan.is_unusual) outcome = follow_plan(work, &plan);
        drop_plan(&plan);
    }
    if (outcome != NEEDS_PYTHON) return outcome;
    forget_order(work);
    work->joined_list = PyObject_CallFunction(shared.order, "ON", work->stream,
                                              operand_tuple(work, 0, work->count));
    return work->joined_list ? DONE : FAILED;
}

static Outcome stamp_in_python(Work *work, bool is_launch) {
    PyObject *joined = Py_XNewRef(work->joined_list);
    if (!joined) joined = PyList_New(0);
    for (int i = 0; joined && i < LIBRARIES && work->joined[i]; i++)
        if (PyList_Append(joined, (PyObject *)work->joined[i]) < 0) Py_CLEAR(joined);
    PyObject *operands = operand_tuple(work, 0, work->count);
    return discard(
        PyObject_CallFunction(shared.stamp, "ONNi", work->stream, operands, joined, is_launch));
}

static Outcome stamp(Work *work, bool is_launch) {
    StreamRecord *stream = work->stream;
    Timeline *timeline = stream->timeline;
    if (timeline->capture && is_launch && !timeline->capture->is_forked) return DONE;
    if (timeline->capture || work->joined_list) return stamp_in_python(work, is_launch);
    bool is_tracked = false, borrows = false, capturing;
    if (is_in_foreign_capture(work, &capturing)) return FAILED;
    if (capturing) return stamp_in_python(work, is_launch);
    for (EACH_OPERAND(work)) {
        if (each->allocation) is_tracked = true;
        else borrows |= needs_hold(stream, each);
    }
    bool fences =
        timeline->eager || (is_tracked && !is_launch && stream->context->has_many_streams);
    if (is_tracked || borrows) {
        int64_t epoch = timeline->epoch;
        if (fences && fence(timeline, &epoch)) return FAILED;
        for (EACH_OPERAND(work)) {
            for (Allocation *memory = each->allocation; memory; memory = memory->alias)
                if (stamp_use(memory, timeline, each->start, each->stop, each->writes, epoch))
                    return FAILED;
            if (!each->allocation && needs_hold(stream, each) &&
                hold(timeline, each->owner, epoch, each->stop - each->start))
                return FAILED;
        }
        if (note_work(timeline, epoch)) return FAILED;
    }
    for (int i = 0; i < LIBRARIES && work->joined[i]; i++)
        if (wait_for_all_of(work->joined[i], stream)) return FAILED;
    if (timeline->held_weight < COLLECT_AT_WEIGHT) return DONE;
    return discard(CALL_METHOD(timeline, names.collect));
}

/* The work may have been queued all the same, and stamping twice does no harm. */
static void stamp_after_failure(Work *work, bool is_launch) {
    if (work->stream->timeline->capture && PyErr_ExceptionMatches(PyExc_Exception)) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (stamp_in_python(work, is_launch) && !PyErr_ExceptionMatches(PyExc_Exception)) {
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    } else {
        PyErr_Restore(type, value, traceback);
    }
}

/* Whether this thread has a capture open, other than `but`. */
bool is_in_capture_block(const Capture *but) {
    bool found = false;
    for (Py_ssize_t i = 0; !found && i < Py_SIZE(shared.open_captures); i++) {
        Capture *each = (Capture *)list_item(shared.open_captures, i);
        found = each && each != but && each->thread == (int64_t)PyThread_get_thread_ident();
        Py_XDECREF((PyObject *)each);
    }
    return found;
}

/* work.check_captures */
static inline Outcome check_captures(Work *work) {
    if (watch_library_captures(work, work->stream->context)) return FAILED;
    if (!Py_SIZE(shared.open_captures)) return DONE;
    const Capture *own = work->stream->timeline->capture;
    if (!(own && own->is_watched) && !is_in_capture_block(own)) return DONE;
    return discard(PyObject_CallFunction(shared.check_captures, "ON", work->stream,
                                         operand_tuple(work, 0, work->count)));
}

/* The caller has made `check_usable`. A submit that gives NEEDS_PYTHON has queued nothing. */
Outcome run(Work *work, Submit submit, void *details, bool is_launch) {
    bool pushed;
    Outcome outcome = enter_context(work->stream->context, &pushed);
    if (!outcome) outcome = check_captures(work);
    if (!outcome) outcome = add_watched(work);
    if (!outcome) outcome = order(work);
    if (!outcome) {
        outcome = submit(work, details);
        if (!outcome) outcome = stamp(work, is_launch);
        if (outcome == FAILED) stamp_after_failure(work, is_launch);
    }
    leave_context(pushed);
    if (outcome || !work->has_changed || work->stream->timeline->capture) return outcome;
    return increment_versions(work);
}

/* ordering.lend */
Outcome lend(Work *work) {
    bool pushed, capturing = false;
    Outcome outcome = enter_context(work->stream->context, &pushed);
    if (!outcome) outcome = would_be_captured(work, &capturing);
    if (!outcome) outcome = capturing ? NEEDS_PYTHON : order(work);
    Py_ssize_t count = work->count;
    if (work->stream->timeline->eager) work->count = 0;
    if (!outcome) outcome = stamp(work, false);
    work->count = count;
    leave_context(pushed);
    return outcome;
}

Outcome submit_in_python(Work *work, void *function) {
    (void)work;
    return function == Py_None ? DONE : discard(PyObject_CallNoArgs(function));
}

TWIN(run_twin) {
    (void)self;
    if (keywords || count < 3 || count > 4 || !is_record(args[0], StreamRecordType))
        return USE_BODY;
    PyObject *operands = check_usable() ? NULL : PySequence_Tuple(args[1]);
    if (!operands) return NULL;
    Work work;
    begin_work(&work);
    work.stream = (StreamRecord *)NEW(args[0]);
    Outcome outcome = DONE;
    for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(operands); i++)
        outcome = add_operand(&work, PyTuple_GetItem(operands, i));
    if (!outcome) outcome = run(&work, submit_in_python, args[2], count == 4 && args[3] == Py_True);
    end_work(&work);
    Py_DECREF(operands);
    return none_unless(outcome);
}
