/* Events outside a capture. See events.py. */
#include "core.h"

static EventRecord *open_event(PyObject *wrapper) {
    EventRecord *event = (EventRecord *)((Wrapper *)wrapper)->_state;
    bool is_usual = event && IS_A(event, EventState) && event->value && !event->captured;
    return is_usual ? (EventRecord *)NEW(event) : NULL;
}

/* EventState.record */
static Outcome record_here(EventRecord *event, StreamRecord *stream) {
    Timeline *timeline = stream->timeline;
    bool capturing;
    if (is_capturing(stream->value, &capturing)) return FAILED;
    if (capturing || timeline->capture) return NEEDS_PYTHON;
    if (timeline->stamped == timeline->epoch && event->flags & CU_EVENT_DISABLE_TIMING &&
        fence(timeline, NULL))
        return FAILED;
    event->recorded = true;
    event->stream = stream->value;
    event->epoch = timeline->stamped;
    Py_CLEAR(event->serial);
    event->serial = NEW(timeline->serial);
    CHECKED(cuEventRecord, event->value, stream->value);
    return DONE;
}

static Outcome wait_here(EventRecord *event, StreamRecord *stream) {
    if (stream->timeline->capture || !event->recorded) return NEEDS_PYTHON;
    if (stream->value && !stream->timeline->may_be_captured) {
        PyObject *is_only_ours = PyObject_GetAttr((PyObject *)event, names.is_reusable);
        if (is_only_ours == Py_False) stream->timeline->may_be_captured = true;
        if (discard(is_only_ours)) return FAILED;
    }
    CHECKED(cuStreamWaitEvent, stream->value, event->value, 0);
    PyObject *serial = Py_XNewRef(event->serial); /* A collection may let another thread in. */
    Outcome outcome = serial ? note_wait(stream->timeline, serial, event->epoch) : DONE;
    Py_XDECREF(serial);
    return outcome;
}

/* It takes both references, either of which may be NULL. */
static Outcome in_context(Outcome (*action)(EventRecord *, StreamRecord *), EventRecord *event,
                          StreamRecord *stream) {
    bool pushed = false;
    Outcome outcome = event && stream ? enter_context(stream->context, &pushed) : leave_to_python();
    if (!outcome) outcome = action(event, stream);
    leave_context(pushed);
    Py_XDECREF((PyObject *)event);
    Py_XDECREF((PyObject *)stream);
    return outcome;
}

TWIN(event_record) {
    PyObject *named;
    EventRecord *event =
        parse(args, count, keywords, 0, 1, &names.stream, &named) ? open_event(self) : NULL;
    StreamRecord *stream = NULL;
    if (event && current_stream(event->context, named, &stream) == FAILED) {
        Py_DECREF(event);
        return NULL;
    }
    return none_unless(in_context(record_here, event, stream));
}

TWIN(stream_record_event) {
    PyObject *timing;
    if (!parse(args, count, keywords, 0, 1, &names.timing, &timing) ||
        (timing && !PyBool_Check(timing)))
        return USE_BODY;
    if (check_usable()) return NULL;
    StreamRecord *stream = own_stream(self);
    if (!stream) return USE_BODY;
    ContextRecord *context = stream->context;
    EventRecord *event = (EventRecord *)PyType_GenericAlloc((PyTypeObject *)shared.EventState, 0);
    if (event) {
        event->context = (ContextRecord *)NEW(context);
        event->flags = timing == Py_True ? 0 : CU_EVENT_DISABLE_TIMING;
        if (!pop_number(event->flags ? context->spare_events : context->spare_timing_events,
                        &event->value))
            Py_CLEAR(event);
    }
    Outcome outcome = in_context(record_here, (EventRecord *)Py_XNewRef((PyObject *)event), stream);
    if (!outcome) return new_wrapper(shared.Event, (PyObject *)event);
    Py_XDECREF((PyObject *)event);
    return none_unless(outcome);
}

TWIN(stream_wait) {
    PyObject *event;
    if (!parse(args, count, keywords, 1, 1, &names.event, &event) || !IS_A(event, Event))
        return USE_BODY;
    return check_usable() ? NULL
                          : none_unless(in_context(wait_here, open_event(event), own_stream(self)));
}
