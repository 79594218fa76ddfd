/* PyTorch's and CuPy's current streams. See libraries.py and streams.py. */
#include "core.h"
#include "dlpack.h"

/* Each library's C function for its current stream, and the module that has it. Every launch asks,
 * so it is kept here rather than looked up. */
static struct {
    PyObject *module;
    void *function;
} natives[LIBRARIES];

/* Keep the function in a capsule from libraries.stream_getters, if it is of the known kind. */
static void learn_native(int library, PyObject *module, PyObject *capsule) {
    /* Cython names a capsule after its function's type. */
    void *found =
        PyCapsule_GetPointer(capsule, library == TORCH ? "dlpack_exchange_api" : "intptr_t (int)");
    const ExchangeTable *table = library == TORCH ? found : NULL;
    if (table) found = table->major == 1 ? (void *)(uintptr_t)table->current_stream : NULL;
    PyErr_Clear();
    if (!found) return;
    PyObject *before = natives[library].module;
    natives[library].module = NEW(module);
    natives[library].function = found;
    Py_XDECREF(before);
}

static bool ask_natively(int library, int64_t ordinal, int64_t *handle) {
    uintptr_t function = (uintptr_t)natives[library].function;
    bool failed;
    if (library == TORCH) {
        failed =
            ((int (*)(int32_t, int32_t, int64_t *))function)(DLPACK_CUDA, (int32_t)ordinal, handle);
    } else {
        *handle = ((intptr_t (*)(int))function)((int)ordinal);
        failed = PyErr_Occurred();
    }
    if (failed) PyErr_Clear(); /* Python will meet it again. */
    return !failed;
}

static bool has_not_started(PyObject *shortcut) {
    PyObject *flag = PyDict_CheckExact(shortcut) ? dict_item(shortcut, names._initialized) : NULL;
    Py_XDECREF(flag);
    return flag == Py_False;
}

static Outcome ask_in_python(int library, PyObject *name, PyObject *module, int64_t ordinal,
                             int64_t *handle) {
    PyObject *known = dict_item(shared.stream_getters, name), *answer = NULL;
    if (known && PyTuple_GetItem(known, 0) != module) Py_CLEAR(known);
    PyObject *shortcut = known ? PyTuple_GetItem(known, 2) : Py_None;
    if (PyCapsule_CheckExact(shortcut)) learn_native(library, module, shortcut);
    PyObject *index = has_not_started(shortcut) ? NULL : PyLong_FromLongLong(ordinal);
    if (index)
        answer = known ? CALL(PyTuple_GetItem(known, 1), index)
                       : CALL(shared.library_stream, name, index);
    *handle = NO_STREAM;
    bool is_number = as_number(answer, handle) || number_attribute(answer, names.ptr, handle);
    Py_XDECREF(known);
    Py_XDECREF(index);
    Py_XDECREF(answer);
    return is_number || !PyErr_Occurred() ? DONE : FAILED;
}

/* libraries.library_stream */
static Outcome library_stream(int library, int64_t ordinal, int64_t *handle) {
    PyObject *name = library == TORCH ? names.torch : names.cupy;
    PyObject *module = dict_item(shared.modules, name);
    *handle = NO_STREAM;
    if (!module) return DONE;
    Outcome outcome = module == natives[library].module && ask_natively(library, ordinal, handle)
                          ? DONE
                          : ask_in_python(library, name, module, ordinal, handle);
    if (*handle == CU_STREAM_LEGACY) *handle = 0;
    Py_DECREF(module);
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
