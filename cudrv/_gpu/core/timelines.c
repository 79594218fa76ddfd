/* Fences and holds on a timeline. Each function follows the method of `Timeline` with its name. */
#include "core.h"

/* As in timeline.py. */
#define MAX_FENCES 32
#define MAX_SEEN 1024
#define LEAST_WEIGHT (256 << 10)

typedef struct {
    int64_t epoch, event;
} Fence;

bool follows(Timeline *timeline, Timeline *other, int64_t epoch) {
    if (other == timeline || epoch <= other->done) return true;
    int64_t seen = 0;
    PyObject *item = dict_item(timeline->seen, other->serial);
    as_number(item, &seen);
    Py_XDECREF(item);
    return epoch <= seen;
}

/* Add to `seen` or `awaited`. It takes the reference to `value`, which may be NULL. */
static Outcome remember(PyObject *table, PyObject *serial, PyObject *value) {
    if (PyDict_Size(table) >= MAX_SEEN) PyDict_Clear(table);
    int status = value ? PyDict_SetItem(table, serial, value) : -1;
    Py_XDECREF(value);
    return status < 0 ? FAILED : DONE;
}

Outcome note_wait(Timeline *timeline, PyObject *serial, int64_t epoch) {
    if (!timeline->context->callbacks_queued) return DONE;
    int64_t known = 0;
    PyObject *last = dict_item(timeline->awaited, serial);
    unpack_numbers(last, 0, 1, &known);
    Py_XDECREF(last);
    if (epoch < known) return DONE;
    return remember(timeline->awaited, serial, number_pair(epoch, ++timeline->context->waits));
}

Outcome note_work(Timeline *timeline, int64_t epoch) {
    if (timeline->stamped == epoch) return DONE;
    timeline->stamped = epoch;
    return PySet_Add(timeline->context->busy_timelines, timeline->reference) < 0 ? FAILED : DONE;
}

static Outcome record(Timeline *timeline, Fence *made) {
    if (!pop_number(timeline->spare_events, &made->event)) {
        PyObject *event = CALL_METHOD(timeline, names.new_event);
        as_number(event, &made->event);
        if (discard(event)) return FAILED;
    }
    int code;
    made->epoch = timeline->epoch++;
    ASK(code, cuEventRecord, made->event, timeline->value);
    if (!code) return DONE;
    return append_number(timeline->spare_events, made->event)
               ? FAILED
               : raise_driver_error(code, "cuEventRecord");
}

static Outcome keep(Timeline *timeline, Fence made) {
    PyObject *item = number_pair(made.epoch, made.event);
    int status = item ? PyList_Append(timeline->fences, item) : -1;
    Py_XDECREF(item);
    if (status < 0) return FAILED;
    if (Py_SIZE(timeline->fences) <= MAX_FENCES) return DONE;
    if (!(item = pop_item(timeline->fences, 1))) return DONE;
    status = PyList_Append(timeline->spare_events, PyTuple_GetItem(item, 1));
    Py_DECREF(item);
    return status < 0 ? FAILED : DONE;
}

Outcome fence(Timeline *timeline, int64_t *epoch) {
    Fence made;
    if (record(timeline, &made)) return FAILED;
    if (epoch) *epoch = made.epoch;
    return keep(timeline, made);
}

/* From the newest back, since the one that is wanted is nearly always recent. */
static bool find_fence(Timeline *timeline, int64_t epoch, Fence *found) {
    bool has_one = false;
    for (Py_ssize_t i = Py_SIZE(timeline->fences); i-- > 0;) {
        int64_t pair[2];
        PyObject *item = list_item(timeline->fences, i);
        bool is_after = unpack_numbers(item, 0, 2, pair) && pair[0] >= epoch;
        Py_XDECREF(item);
        if (!is_after) break;
        *found = (Fence){pair[0], pair[1]};
        has_one = true;
    }
    return has_one;
}

static Outcome fence_outside_capture(Timeline *timeline, Fence *made) {
    bool capturing;
    if (is_capturing(timeline->value, &capturing)) return FAILED;
    if (capturing) return NEEDS_PYTHON;
    if (record(timeline, made) || is_capturing(timeline->value, &capturing)) return FAILED;
    return capturing ? NEEDS_PYTHON : keep(timeline, *made);
}

Outcome wait_for(Timeline *timeline, Timeline *other, int64_t epoch) {
    Fence found;
    if (!find_fence(other, epoch, &found)) {
        if (other->eager || other->capture || other->context != timeline->context)
            return NEEDS_PYTHON;
        other->native_stream_users++;
        Outcome outcome = fence_outside_capture(other, &found);
        other->native_stream_users--;
        if (outcome) return outcome;
    }
    CHECKED(cuStreamWaitEvent, timeline->value, found.event, 0);
    if (remember(timeline->seen, other->serial, PyLong_FromLongLong(found.epoch))) return FAILED;
    return note_wait(timeline, other->serial, found.epoch);
}

Outcome hold(Timeline *timeline, PyObject *thing, int64_t epoch, int64_t nbytes) {
    PyObject *key = PyLong_FromLongLong(epoch), *id = PyLong_FromVoidPtr(thing), *held = NULL;
    int status = key && id ? 0 : -1;
    if (!status && !(held = dict_item(timeline->holds, key))) {
        PyObject *empty =
            PyDict_New(); /* This may collect garbage, and so let another thread in. */
        held = empty ? PyObject_CallMethod(timeline->holds, "setdefault", "OO", key, empty) : NULL;
        Py_XDECREF(empty);
    }
    status = held ? PyDict_Contains(held, id) : -1;
    if (!status) {
        timeline->held_weight += nbytes > LEAST_WEIGHT ? nbytes : LEAST_WEIGHT;
        status = PyDict_SetItem(held, id, thing);
        if (!status) status = PyDict_SetItem(shared.backlog, (PyObject *)timeline, Py_None);
    }
    Py_XDECREF(key);
    Py_XDECREF(id);
    Py_XDECREF(held);
    return status < 0 ? FAILED : DONE;
}
