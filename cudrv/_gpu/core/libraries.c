/* PyTorch's and CuPy's current streams. See libraries.py and streams.py. */
#include "core.h"

Outcome library_stream(PyObject *name, int64_t ordinal, int64_t *handle) {
    PyObject *module = dict_item(shared.modules, name), *answer = NULL;
    *handle = NO_STREAM;
    if (!module) return DONE;
    PyObject *known = dict_item(shared.stream_getters, name), *index = PyLong_FromLongLong(ordinal);
    if (index)
        answer = known && PyTuple_GetItem(known, 0) == module
                     ? CALL(PyTuple_GetItem(known, 1), index)
                     : CALL(shared.library_stream, name, index);
    bool is_number = as_number(answer, handle) || number_attribute(answer, names.ptr, handle);
    if (*handle == CU_STREAM_LEGACY) *handle = 0;
    Py_DECREF(module);
    Py_XDECREF(known);
    Py_XDECREF(index);
    Py_XDECREF(answer);
    return is_number || !PyErr_Occurred() ? DONE : FAILED;
}

/* A library that has no stream, or has the same one as PyTorch, gets NO_STREAM. */
Outcome library_streams(ContextRecord *context, int64_t handles[LIBRARIES]) {
    handles[0] = handles[1] = NO_STREAM;
    if (context->is_primary && (library_stream(names.torch, context->ordinal, handles) ||
                                library_stream(names.cupy, context->ordinal, handles + 1)))
        return FAILED;
    if (handles[1] == handles[0]) handles[1] = NO_STREAM;
    return DONE;
}

TWIN(side_streams) {
    (void)self;
    int64_t handles[LIBRARIES];
    if (keywords || count != 1 || !is_record(args[0], ContextRecordType)) return USE_BODY;
    PyObject *list = library_streams((ContextRecord *)args[0], handles) ? NULL : PyList_New(0);
    for (int i = 0; list && i < LIBRARIES; i++)
        if (handles[i] > CU_STREAM_PER_THREAD && append_number(list, handles[i])) Py_CLEAR(list);
    return list;
}

/* streams.is_side_stream_capturing */
Outcome is_side_stream_capturing(ContextRecord *context, bool *capturing) {
    int64_t handles[LIBRARIES];
    Outcome outcome = library_streams(context, handles);
    *capturing = false;
    for (int i = 0; !outcome && !*capturing && i < LIBRARIES; i++)
        if (handles[i] > CU_STREAM_PER_THREAD) outcome = is_capturing(handles[i], capturing);
    return outcome;
}

/* uncaptured.watch_library_captures */
Outcome watch_library_captures(ContextRecord *context) {
    bool capturing;
    if (is_side_stream_capturing(context, &capturing)) return FAILED;
    return capturing ? discard(CALL(shared.watch_library_captures, context)) : DONE;
}

/* streams.implicit_streams, if that gives one stream. `found` is NULL for the default stream. */
Outcome implicit_stream(ContextRecord *context, StreamRecord **found) {
    int64_t handles[LIBRARIES];
    *found = NULL;
    if (library_streams(context, handles)) return FAILED;
    bool has_first = handles[0] > CU_STREAM_PER_THREAD,
         has_second = handles[1] > CU_STREAM_PER_THREAD;
    if (has_first == has_second) return has_first ? NEEDS_PYTHON : DONE;
    return (*found = existing_stream(context, handles[has_second], true)) ? DONE : FAILED;
}

/* The stream that is `named`, or else streams.current_stream. */
Outcome current_stream(ContextRecord *context, PyObject *named, StreamRecord **found) {
    Outcome outcome = choose_stream(context, named, found);
    if (!outcome && !*found) outcome = implicit_stream(context, found);
    if (!outcome && !*found && !(*found = existing_stream(context, 0, true))) return FAILED;
    return outcome;
}

TWIN(current_stream_twin) {
    (void)self;
    if (keywords || count != 1 || !is_record(args[0], ContextRecordType)) return USE_BODY;
    StreamRecord *found;
    Outcome outcome = current_stream((ContextRecord *)args[0], NULL, &found);
    return outcome ? none_unless(outcome) : (PyObject *)found;
}
