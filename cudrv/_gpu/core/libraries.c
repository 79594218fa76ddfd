/* PyTorch's and CuPy's current streams. See libraries.py and streams.py. */
#include "core.h"
#include "dlpack.h"

/* Whether a shortcut in libraries.stream_getters has the answer. Every launch asks. */
static bool take_shortcut(int library, PyObject *shortcut, int64_t ordinal, int64_t *handle) {
    if (PyDict_CheckExact(shortcut)) {
        PyObject *has_started = dict_item(shortcut, names._initialized);
        Py_XDECREF(has_started);
        return has_started == Py_False;
    }
    if (!PyCapsule_CheckExact(shortcut)) return false;
    bool has_answer;
    if (library == TORCH) {
        const ExchangeTable *table = PyCapsule_GetPointer(shortcut, "dlpack_exchange_api");
        has_answer = table && table->major == 1 && table->current_stream &&
                     !table->current_stream(DLPACK_CUDA, (int32_t)ordinal, handle);
    } else { /* Cython names the capsule after the function's type. */
        intptr_t (*ask)(int) =
            (intptr_t (*)(int))(uintptr_t)PyCapsule_GetPointer(shortcut, "intptr_t (int)");
        has_answer = ask && (*handle = ask((int)ordinal), !PyErr_Occurred());
    }
    if (!has_answer) PyErr_Clear();
    return has_answer;
}

static Outcome ask_library(PyObject *name, PyObject *getter, int64_t ordinal, int64_t *handle) {
    PyObject *index = PyLong_FromLongLong(ordinal), *answer = NULL;
    if (index) answer = getter ? CALL(getter, index) : CALL(shared.library_stream, name, index);
    bool is_number = as_number(answer, handle) || number_attribute(answer, names.ptr, handle);
    Py_XDECREF(index);
    Py_XDECREF(answer);
    return is_number || !PyErr_Occurred() ? DONE : FAILED;
}

static Outcome library_stream(int library, int64_t ordinal, int64_t *handle) {
    PyObject *name = library == TORCH ? names.torch : names.cupy;
    PyObject *module = dict_item(shared.modules, name);
    *handle = NO_STREAM;
    if (!module) return DONE;
    PyObject *known = dict_item(shared.stream_getters, name);
    Outcome outcome = DONE;
    if (!known || PyTuple_GetItem(known, 0) != module)
        outcome = ask_library(name, NULL, ordinal, handle);
    else if (!take_shortcut(library, PyTuple_GetItem(known, 2), ordinal, handle))
        outcome = ask_library(name, PyTuple_GetItem(known, 1), ordinal, handle);
    if (*handle == CU_STREAM_LEGACY) *handle = 0;
    Py_DECREF(module);
    Py_XDECREF(known);
    return outcome;
}

/* One library's current stream, which it is asked for only once for a piece of work. */
Outcome stream_of_library(Work *work, ContextRecord *context, int library, int64_t *handle) {
    if (work->libraries[library] == UNKNOWN_STREAM &&
        library_stream(library, context->ordinal, work->libraries + library))
        return FAILED;
    *handle = work->libraries[library];
    return DONE;
}

/* A library that has no stream, or has the same one as PyTorch, gets NO_STREAM. `work` may be
 * NULL. */
Outcome library_streams(Work *work, ContextRecord *context, int64_t handles[LIBRARIES]) {
    Work alone;
    if (!work) begin_work(work = &alone);
    handles[TORCH] = handles[CUPY] = NO_STREAM;
    for (int i = 0; context->is_primary && i < LIBRARIES; i++)
        if (stream_of_library(work, context, i, handles + i)) return FAILED;
    if (handles[CUPY] == handles[TORCH]) handles[CUPY] = NO_STREAM;
    return DONE;
}

TWIN(side_streams) {
    (void)self;
    int64_t handles[LIBRARIES];
    if (keywords || count != 1 || !is_record(args[0], ContextRecordType)) return USE_BODY;
    PyObject *list =
        library_streams(NULL, (ContextRecord *)args[0], handles) ? NULL : PyList_New(0);
    for (int i = 0; list && i < LIBRARIES; i++)
        if (handles[i] > CU_STREAM_PER_THREAD && append_number(list, handles[i])) Py_CLEAR(list);
    return list;
}

/* streams.is_side_stream_capturing */
Outcome is_side_stream_capturing(Work *work, ContextRecord *context, bool *capturing) {
    int64_t handles[LIBRARIES];
    Outcome outcome = library_streams(work, context, handles);
    *capturing = false;
    for (int i = 0; !outcome && !*capturing && i < LIBRARIES; i++) {
        if (handles[i] <= CU_STREAM_PER_THREAD) continue;
        outcome = is_capturing(handles[i], capturing);
        if (work && handles[i] == work->stream->value) work->is_uncaptured = !*capturing;
    }
    return outcome;
}

/* uncaptured.watch_library_captures */
Outcome watch_library_captures(Work *work, ContextRecord *context) {
    bool capturing;
    if (is_side_stream_capturing(work, context, &capturing)) return FAILED;
    return capturing ? discard(CALL(shared.watch_library_captures, context)) : DONE;
}

/* streams.implicit_streams, if that gives one stream. `found` is NULL for the default stream. */
Outcome implicit_stream(Work *work, ContextRecord *context, StreamRecord **found) {
    int64_t handles[LIBRARIES];
    *found = NULL;
    if (library_streams(work, context, handles)) return FAILED;
    bool has_first = handles[0] > CU_STREAM_PER_THREAD,
         has_second = handles[1] > CU_STREAM_PER_THREAD;
    if (has_first == has_second) return has_first ? NEEDS_PYTHON : DONE;
    return (*found = existing_stream(context, handles[has_second], true)) ? DONE : FAILED;
}

/* The stream that is `named`, or else streams.current_stream. */
Outcome current_stream(ContextRecord *context, PyObject *named, StreamRecord **found) {
    Outcome outcome = choose_stream(context, named, found);
    if (!outcome && !*found) outcome = implicit_stream(NULL, context, found);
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
