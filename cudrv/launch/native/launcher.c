/* The module: launching a kernel, a builder's kernel or a graph. */
#include "launcher.h"

typedef struct {
    PyObject *state; /* NULL for another library's stream, which no array of ours is using. */
    uintptr_t handle;
} Stream;

typedef struct {
    uintptr_t subject;          /* A function, or an instantiated graph. */
    const DriverConfig *config; /* NULL for a graph. */
    void **params;
} Submission;

static void begin(Call *call) {
    call->held_count = call->array_count = 0;
    call->exchange_table = NULL;
}

static void end(Call *call) {
    while (call->held_count) {
        PyObject *held = call->held[--call->held_count];
        Py_DECREF(held);
    }
}

static bool read_handle(Call *call, PyObject *handle, uintptr_t *out) {
    PyObject *value = handle == Py_None ? handle : READ(handle, Handle, value);
    if (value != Py_None) *out = (uintptr_t)PyLong_AsUnsignedLongLongMask(value);
    return value != Py_None;
}

static bool take_state(Call *call, PyObject *state, PyObject *context, Stream *out) {
    out->state = state;
    return state != Py_None && SLOT_IS(state, StreamState, context, context) &&
           read_handle(call, READ(state, StreamState, handle), &out->handle);
}

static bool take_stream(Call *call, PyObject *stream, PyObject *context, Stream *out) {
    return PyType_IsSubtype(Py_TYPE(stream), (PyTypeObject *)setup.StreamResource) &&
           take_state(call, READ(stream, Resource, _state), context, out);
}

static bool arrays_are_in_order(const Call *call, PyObject *state) {
    for (size_t i = 0; i < call->array_count; i++) {
        const ArrayUse *array = &call->arrays[i];
        if (!slot_is(array->use, array->writes ? &setup.Use_writer : &setup.Use_reader, state))
            return false;
    }
    return true;
}

/* Runs without the GIL: any driver call may wait for a host function, which needs it. */
static int submit(const Site *site, const Submission *work, uintptr_t stream, Step *step) {
    uintptr_t current;
    unsigned long long id;
    int code;
    if ((code = setup.cuCtxGetCurrent(&current))) return *step = GET_CURRENT, code;
    bool switched = current != site->context;
    if (switched && (code = setup.cuCtxPushCurrent_v2(site->context))) return *step = PUSH, code;
    *step = GET_ID;
    code = setup.cuCtxGetId(0, &id);
    if (!code && id != site->context_id) code = CONTEXT_IS_DESTROYED;
    bool pops = switched && (code || current || !site->keeps_current);
    if (!code && work->config) {
        *step = LAUNCH_KERNEL;
        code = setup.cuLaunchKernelEx(work->config, work->subject, work->params, NULL);
    } else if (!code) {
        *step = LAUNCH_GRAPH;
        code = setup.cuGraphLaunch(work->subject, stream);
    }
    if (pops && setup.cuCtxPopCurrent_v2(&current)) setup.cuCtxPopCurrent_v2(&current);
    return code;
}

static Outcome discard(PyObject *result) {
    if (!result) return FAILED;
    Py_DECREF(result);
    return DONE;
}

/* It repeats if the stream got a new mark meanwhile, which another thread may have stamped here. */
static Outcome stamp(PyObject *use, PyMemberDef *slot, PyObject *state) {
    while (!slot_is(use, slot, peek_slot(state, &setup.StreamState_mark))) {
        PyObject *mark = PyMember_GetOne((const char *)state, &setup.StreamState_mark);
        if (!mark) return FAILED;
        int failed = PyMember_SetOne((char *)use, slot, mark);
        Py_DECREF(mark);
        if (failed) return FAILED;
    }
    return DONE;
}

static Outcome stamp_arrays(Call *call, PyObject *state) {
    for (size_t i = 0; i < call->array_count; i++) {
        const ArrayUse *array = &call->arrays[i];
        if (stamp(array->use, array->writes ? &setup.Use_wrote : &setup.Use_read, state) == FAILED)
            return FAILED;
    }
    for (size_t i = 0; i < call->array_count; i++) {
        const ArrayUse *array = &call->arrays[i];
        if (!SLOT_IS(array->use, Use, reader, state) &&
            discard(PyObject_CallFunctionObjArgs(setup.restore, array->allocation, array->use,
                                                 NULL)) == FAILED)
            return FAILED;
    }
    return DONE;
}

static Outcome run(Call *call, const Submission *work, const Stream *stream, PyObject *subject,
                   PyObject *config, PyObject *label) {
    if (PySet_Size(setup.hazards) || !arrays_are_in_order(call, stream->state)) return NEEDS_PYTHON;
    Step step;
    int code;
    Py_BEGIN_ALLOW_THREADS
    code = submit(call->site, work, stream->handle, &step);
    Py_END_ALLOW_THREADS
    if (code)
        return discard(PyObject_CallFunction(setup.refuse, "OOii", subject, config, code, step));
    if (stamp_arrays(call, stream->state) == FAILED) return FAILED;
    return discard(PyObject_CallFunctionObjArgs(setup.remember, label, NULL));
}

static Outcome take_config(Call *call, PyObject *target, PyObject *config, DriverConfig *out) {
    if (!IS_A(config, LaunchConfig)) return NEEDS_PYTHON;
    PyObject *demand = READ(config, LaunchConfig, _demand);
    const char *shape = PyBytes_AsString(READ(config, LaunchConfig, _shape));
    if (!shape) return FAILED;
    memcpy(out->shape, shape, sizeof out->shape);
    out->attributes = NULL;
    out->attribute_count = 0;
    if (demand == Py_None) return DONE;
    int prepared = PySet_Contains(READ(target, Target, prepared), demand);
    if (prepared <= 0) return prepared < 0 ? FAILED : NEEDS_PYTHON;
    PyObject *attributes = READ(config, LaunchConfig, _attributes);
    out->attribute_count = (unsigned int)(PyBytes_Size(attributes) / ATTRIBUTE_BYTES);
    if (out->attribute_count) out->attributes = PyBytes_AsString(attributes);
    return DONE;
}

/* With no stream given: the foreign arrays' current stream, or else the default stream. */
static bool choose_stream(Call *call, PyObject *target, PyObject *context, Stream *out) {
    if (!call->exchange_table || !call->foreign_stream)
        return take_state(call, READ(target, Target, default_stream), context, out);
    if (call->array_count)
        return take_state(call, READ(call->arrays[0].use, Use, stream), context, out);
    *out = (Stream){NULL, call->foreign_stream};
    return true;
}

static Outcome launch_kernel(Call *call, PyObject *target, PyObject *config,
                             PyObject *const *values, Py_ssize_t count, PyObject *given) {
    const Table *table = (const Table *)PyBytes_AsString(READ(target, Target, table));
    if (!table) return FAILED;
    call->site = &table->site;
    if (count != table->site.count || count > MAX_PARAMS || PySet_Size(setup.hazards) ||
        SLOT_IS(READ(target, Target, module), Handle, value, Py_None))
        return NEEDS_PYTHON;

    DriverConfig native;
    Outcome outcome = take_config(call, target, config, &native);
    if (outcome != DONE) return outcome;
    PyObject *context = READ(target, Target, context);
    Stream stream;
    if (given != Py_None && !take_stream(call, given, context, &stream)) return NEEDS_PYTHON;

    uint64_t storage[MAX_PARAM_BYTES / 8];
    void *params[MAX_PARAMS];
    size_t used = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        const Rule *rule = &table->rules[i];
        size_t words = (rule->size + 7) / 8;
        if (!words || used + words > MAX_PARAM_BYTES / 8) return NEEDS_PYTHON;
        params[i] = storage + used;
        used += words;
        outcome = pack_argument(call, target, i, rule, values[i], params[i]);
        if (outcome != DONE) return outcome;
    }

    if (given == Py_None && !choose_stream(call, target, context, &stream)) return NEEDS_PYTHON;
    if (call->exchange_table && call->foreign_stream != stream.handle) return NEEDS_PYTHON;
    native.stream = stream.handle;
    Submission work = {table->function, &native, params};
    return run(call, &work, &stream, target, config, READ(target, Target, label));
}

static Outcome launch_bound(Call *call, PyObject *bound, PyObject *config, PyObject *given) {
    PyObject *tuple = READ(bound, BoundLaunch, values), *values[MAX_PARAMS];
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0) return FAILED;
    if (count > MAX_PARAMS) return NEEDS_PYTHON;
    for (Py_ssize_t i = 0; i < count; i++) values[i] = PyTuple_GetItem(tuple, i);
    if (given == Py_None) given = READ(bound, BoundLaunch, stream);
    return launch_kernel(call, READ(bound, BoundLaunch, target), config, values, count, given);
}

static Outcome launch_graph(Call *call, PyObject *replay, PyObject *given) {
    PyObject *direct = READ(replay, Replay, direct), *context = READ(replay, Replay, context);
    Submission work = {0, NULL, NULL};
    Stream stream;
    if (direct == Py_None || !read_handle(call, READ(replay, Replay, executable), &work.subject) ||
        !(given == Py_None ? take_state(call, READ(replay, Replay, stream), context, &stream)
                           : take_stream(call, given, context, &stream)))
        return NEEDS_PYTHON;
    for (int reads = 0; reads < 2; reads++) {
        PyObject *spans = PyTuple_GetItem(direct, reads);
        for (Py_ssize_t i = PyTuple_Size(spans); i-- > 0;)
            if (add_span(call, PyTuple_GetItem(spans, i), !reads) != DONE) return NEEDS_PYTHON;
    }
    call->site = (const Site *)PyBytes_AsString(READ(replay, Replay, table));
    if (!call->site) return FAILED;
    return run(call, &work, &stream, replay, Py_None, READ(replay, Replay, label));
}

static PyObject *call_python(PyObject *function, PyObject *const *args, Py_ssize_t count,
                             PyObject *names) {
    PyObject *positional = PyTuple_New(count), *keywords = PyDict_New(), *result = NULL;
    bool ready = positional && keywords;
    for (Py_ssize_t i = 0; ready && i < count; i++)
        ready = PyTuple_SetItem(positional, i, Py_NewRef(args[i])) == 0;
    for (Py_ssize_t i = 0; ready && names && i < PyTuple_Size(names); i++)
        ready = PyDict_SetItem(keywords, PyTuple_GetItem(names, i), args[count + i]) == 0;
    if (ready) result = PyObject_Call(function, positional, keywords);
    Py_XDECREF(positional);
    Py_XDECREF(keywords);
    return result;
}

static PyObject *finish(Call *call, Outcome outcome, PyObject *reference, PyObject *const *args,
                        Py_ssize_t count, PyObject *names) {
    end(call);
    if (outcome == FAILED) return NULL;
    if (outcome == DONE) Py_RETURN_NONE;
    if (setup.configured) return call_python(reference, args, count, names);
    PyErr_SetString(PyExc_RuntimeError, "The C launcher has not been configured.");
    return NULL;
}

/* The stream: given by keyword, or after `required` arguments, or None. NULL for any other call. */
static PyObject *stream_argument(PyObject *const *args, Py_ssize_t count, PyObject *names,
                                 Py_ssize_t required) {
    if (!names) return count == required ? Py_None : count == required + 1 ? args[required] : NULL;
    bool only_stream = count == required && PyTuple_Size(names) == 1 &&
                       PyTuple_GetItem(names, 0) == setup.stream_keyword;
    return only_stream ? args[count] : NULL;
}

static PyObject *launch(PyObject *module, PyObject *const *args, Py_ssize_t count,
                        PyObject *names) {
    (void)module;
    Call call;
    begin(&call);
    PyObject *stream = stream_argument(args, count, names, count);
    Outcome outcome = stream && count >= 2 && IS_A(args[0], Target)
                          ? launch_kernel(&call, args[0], args[1], args + 2, count - 2, stream)
                          : NEEDS_PYTHON;
    return finish(&call, outcome, setup.launch, args, count, names);
}

static PyObject *relaunch(PyObject *module, PyObject *const *args, Py_ssize_t count,
                          PyObject *names) {
    (void)module;
    Call call;
    begin(&call);
    PyObject *stream = stream_argument(args, count, names, 2);
    Outcome outcome = stream && IS_A(args[0], BoundLaunch)
                          ? launch_bound(&call, args[0], args[1], stream)
                          : NEEDS_PYTHON;
    return finish(&call, outcome, setup.relaunch, args, count, names);
}

static PyObject *replay(PyObject *module, PyObject *const *args, Py_ssize_t count,
                        PyObject *names) {
    (void)module;
    Call call;
    begin(&call);
    PyObject *stream = stream_argument(args, count, names, 1);
    Outcome outcome =
        stream && IS_A(args[0], Replay) ? launch_graph(&call, args[0], stream) : NEEDS_PYTHON;
    return finish(&call, outcome, setup.replay, args, count, names);
}

#define FAST_METHOD(name, doc)                                                                     \
    {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL | METH_KEYWORDS, doc}

static PyMethodDef methods[] = {
    {"configure", configure, METH_O, "Learn the Python side's classes and the driver's addresses."},
    FAST_METHOD(launch, "launch(target, config, *args, stream=None)\n--\n\nSee Function.launch."),
    FAST_METHOD(relaunch, "relaunch(bound, config, stream=None)\n--\n\nSee LaunchBuilder.launch."),
    FAST_METHOD(replay, "replay(graph, stream=None)\n--\n\nSee Graph.launch."),
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "cudrv._launcher", "cudrv's C launcher.", 0, methods, slots,
    NULL, NULL, NULL,
};

PyMODINIT_FUNC PyInit__launcher(void) { return PyModuleDef_Init(&definition); }
