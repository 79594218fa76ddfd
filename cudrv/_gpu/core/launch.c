/* A kernel launch. See launching.py. */
#include "core.h"

enum { LAUNCHES_KEPT = 16, HAS_SHARED_MEMORY = 1, IS_COOPERATIVE = 2 }; /* As in _errors.py. */
#define INLINE_WORDS 128

typedef struct {
    Signature *signature;
    Config *config;
    const Shape *shape;
    const Rule *rules;
    Py_ssize_t count;
    void **parameters;
} Launch;

Outcome note_launch(PyObject *launched, Timeline *timeline, int how) {
    PyObject *recent = shared.recent_launches;
    PyObject *last = Py_SIZE(recent) ? list_item(recent, Py_SIZE(recent) - 1) : NULL;
    int64_t last_how, last_epoch = 0;
    bool is_same_stream = last && PyTuple_GetItem(last, 1) == timeline->reference &&
                          as_number(PyTuple_GetItem(last, 3), &last_epoch);
    bool is_repeat = is_same_stream && PyTuple_GetItem(last, 0) == launched &&
                     as_number(PyTuple_GetItem(last, 2), &last_how) && last_how == how;
    Py_XDECREF(last);
    bool is_known_busy = last_epoch == timeline->epoch;
    if (is_repeat && is_known_busy) return DONE;
    if (!is_known_busy && PySet_Add(timeline->context->busy_timelines, timeline->reference) < 0)
        return FAILED;
    PyObject *flags = PyLong_FromLong(how), *epoch = PyLong_FromLongLong(timeline->epoch);
    PyObject *entry =
        flags && epoch ? PyTuple_Pack(4, launched, timeline->reference, flags, epoch) : NULL;
    bool failed = !entry || (is_repeat ? PySequence_SetItem(recent, -1, entry)
                                       : PyList_Append(recent, entry));
    Py_XDECREF(flags);
    Py_XDECREF(epoch);
    Py_XDECREF(entry);
    if (failed) return FAILED;
    return Py_SIZE(recent) > LAUNCHES_KEPT && PyList_SetSlice(recent, 0, 1, NULL) < 0 ? FAILED
                                                                                      : DONE;
}

/* diagnosis.is_prepared, and `prepare` if it is not. */
static Outcome prepare(const Launch *call, bool is_captured) {
    Kernel *kernel = call->signature->kernel;
    Config *config = call->config;
    int is_prepared = call->shape->shared_bytes <= kernel->shared_allowed;
    if (is_captured) {
        PyObject *key = PySequence_Concat(config->_shape, config->_attributes);
        is_prepared = key ? PySet_Contains(kernel->prepared, key) : -1;
        Py_XDECREF(key);
    } else if (is_prepared && Py_SIZE(config->_attributes)) {
        is_prepared = PySet_Contains(kernel->prepared, config->_attributes);
    }
    if (is_prepared) return is_prepared < 0 ? FAILED : DONE;
    return discard(CALL(shared.prepare, kernel, config));
}

static Outcome fill_node(Work *work, const Launch *call, Node *node) {
    node->signature = (Signature *)NEW(call->signature);
    node->config = (Config *)NEW(call->config);
    node->timeline = (Timeline *)NEW(work->stream->timeline);
    node->data = PyList_New(call->count);
    node->operands = node->data ? PyList_New(call->count + 1) : NULL; /* The halos are last. */
    if (!node->operands) return FAILED;
    for (Py_ssize_t i = 0; i < call->count; i++) {
        PyObject *data = PyBytes_FromStringAndSize(call->parameters[i], call->rules[i].size);
        if (!data || PyList_SetItem(node->data, i, data) < 0) return FAILED;
    }
    for (Py_ssize_t i = 0, from = 0, to = 0; i <= call->count; i++, from = to) {
        while (to < work->count && work->operands[to].argument == i) to++;
        PyObject *operands = operand_tuple(work, from, to);
        if (!operands || PyList_SetItem(node->operands, i, operands) < 0) return FAILED;
    }
    int status;
    const Handle *newest;
    size_t count;
    CHECKED(cuStreamGetCaptureInfo_v2, work->stream->value, &status, NULL, NULL, &newest, &count);
    node->value = count == 1 ? *newest : 0;
    return DONE;
}

static Outcome submit(Work *work, void *details) {
    const Launch *call = details;
    Kernel *kernel = call->signature->kernel;
    PyObject *attributes = NEW(call->config->_attributes);
    LaunchConfig native = {*call->shape, work->stream->value, NULL, 0};
    if (Py_SIZE(attributes)) {
        native.attributes = PyBytes_AsString(attributes);
        native.attribute_count = (uint32_t)(Py_SIZE(attributes) / LAUNCH_ATTRIBUTE_BYTES);
    }
    const Timeline *timeline = work->stream->timeline;
    bool asks = timeline->may_be_captured && !timeline->capture && !work->is_uncaptured;
    int code, status;
    Py_BEGIN_ALLOW_THREADS; /* Giving up the GIL again would cost more than the question. */
    code = driver.cuLaunchKernelEx(&native, kernel->value, call->parameters, NULL);
    if (asks && !code)
        work->is_uncaptured = !driver.cuStreamIsCapturing(native.stream, &status) && !status;
    Py_END_ALLOW_THREADS;
    Py_DECREF(attributes);
    if (code) {
        PyObject *error = PyObject_CallFunction(shared.refusal, "OOiO", kernel, call->config, code,
                                                OR_NONE(work->stream->green));
        if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
        return FAILED;
    }
    int how = (call->shape->shared_bytes ? HAS_SHARED_MEMORY : 0) |
              (call->config->cooperative == Py_True ? IS_COOPERATIVE : 0);
    if (!work->stream->timeline->capture) {
        bool capturing;
        if (is_in_foreign_capture(work, &capturing) ||
            (capturing && discard(PyObject_CallFunction(shared.keep_for_graph, "L[O]",
                                                        (long long)work->stream->value,
                                                        OR_NONE(kernel->module)))))
            return FAILED;
        return note_launch(kernel->launched, work->stream->timeline, how);
    }
    PyObject *launches = NEW(work->stream->timeline->capture->launches);
    PyObject *node = PyType_GenericAlloc((PyTypeObject *)shared.Node, 0);
    bool is_added = node && !fill_node(work, call, (Node *)node) && !PyList_Append(launches, node);
    Py_XDECREF(node);
    Py_DECREF(launches);
    return is_added ? DONE : FAILED;
}

/* The stream of the first array's library, or else the implicit one. */
static Outcome choose_unnamed(Work *work, Signature *signature) {
    ContextRecord *context = signature->context;
    const Operand *first = NULL;
    for (EACH_OPERAND(work)) {
        if (!each->allocation && each->stream == UNKNOWN_STREAM) return NEEDS_PYTHON;
        if (!first && each->is_current) first = each;
    }
    if (first) {
        work->stream = existing_stream(context, first->stream, context->is_primary);
        return work->stream ? DONE : FAILED;
    }
    Outcome outcome = implicit_stream(work, context, &work->stream);
    if (!outcome && !work->stream) work->stream = (StreamRecord *)NEW(signature->default_stream);
    return outcome;
}

/* launching._with_halo, for the operands before the halos, which start at `given`. */
static void widen_reads(Work *work, Py_ssize_t given) {
    Operand *halos = work->operands + given, *end = work->operands + work->count;
    for (Operand *each = work->operands; each < halos; each++) {
        for (const Operand *halo = halos; !each->writes && halo < end; halo++) {
            if (halo->allocation != each->allocation) continue;
            if (each->start < halo->start || halo->stop < each->stop) continue;
            each->start = halo->start, each->stop = halo->stop;
            break;
        }
    }
}

static Outcome bind_and_run(Work *work, Launch *call, PyObject *const *args, PyObject *stream) {
    Signature *signature = call->signature;
    if (choose_stream(signature->context, stream, &work->stream)) return FAILED;
    if (!work->stream && is_in_capture_block(NULL)) return NEEDS_PYTHON;
    char *out = (char *)(call->parameters + call->count);
    Py_ssize_t given = call->count - (Py_ssize_t)signature->hidden;
    for (Py_ssize_t i = 0; i < call->count; out += ROOM_FOR(call->rules + i), i++) {
        call->parameters[i] = out;
        if (bind_argument(work, signature, call->rules + i, i, i < given ? args[i] : Py_None, out))
            return FAILED;
    }
    if (!call->shape->grid[0]) return DONE;
    Py_ssize_t bound = work->count;
    Outcome outcome = check_lengths(work, signature, call->shape, call->parameters, call->count);
    if (!outcome && !work->stream) outcome = choose_unnamed(work, signature);
    if (outcome) return outcome;
    /* A captured node keeps its arrays' own extents, to check them after a change. */
    if (work->count > bound && !work->stream->timeline->capture) widen_reads(work, bound);
    work->argument = call->count + 1; /* A captured node leaves these to its signature. */
    for (Py_ssize_t i = 0; i < Py_SIZE(signature->variables); i++)
        if (add_operand(work, PyTuple_GetItem(signature->variables, i))) return FAILED;
    if (prepare(call, work->stream->timeline->capture)) return FAILED;
    const Timeline *timeline = work->stream->timeline;
    if (work->stream->green &&
        (timeline->capture || (timeline->may_be_captured && Py_SIZE(call->config->_attributes))) &&
        discard(CALL(shared.check_green, signature->kernel, call->config, work->stream->green)))
        return FAILED;
    if (run(work, submit, call, true)) return FAILED;
    return signature->context->syncs ? discard(CALL(shared.wait_after_launch, work->stream)) : DONE;
}

PyObject *launch(Signature *signature, PyObject *config, PyObject *const *args, Py_ssize_t count,
                 PyObject *stream) {
    if (!is_record(config, (PyTypeObject *)shared.LaunchConfig)) return USE_BODY;
    Outcome outcome = learn_rules(signature);
    if (outcome) return none_unless(outcome);
    Shape shape;
    Launch call = {signature, (Config *)config, &shape, NULL, 0, NULL};
    call.rules = signature_rules(signature, &call.count);
    if (count + signature->hidden != call.count || !call.config->_attributes ||
        Py_SIZE(call.config->_shape) != sizeof shape)
        return USE_BODY;
    if (signature->syncs_grid && call.config->cooperative != Py_True) return USE_BODY;
    if (call.config->programmatic_dependent == Py_True && !signature->may_start_early)
        return USE_BODY;
    memcpy(&shape, PyBytes_AsString(call.config->_shape), sizeof shape);
    if (Py_SIZE(shared.bounds_checkers)) {
        PyObject *is_checked = CALL(shared.is_checking_bounds, signature->context);
        Py_XDECREF(is_checked);
        if (is_checked != Py_False) return is_checked ? USE_BODY : NULL;
    }
    void *words[INLINE_WORDS];
    size_t size = (size_t)call.count * sizeof(void *);
    for (Py_ssize_t i = 0; i < call.count; i++) size += ROOM_FOR(call.rules + i);
    call.parameters = size <= sizeof words ? words : PyMem_Malloc(size);
    if (!call.parameters) return PyErr_NoMemory();
    Work work;
    begin_work(&work);
    outcome = bind_and_run(&work, &call, args, stream);
    end_work(&work);
    if (call.parameters != words) PyMem_Free(call.parameters);
    return none_unless(outcome);
}

TWIN(function_launch) {
    PyObject *signature = ((Wrapper *)self)->_state, *stream;
    if (!count || !is_signature((PyObject *)signature) ||
        !parse(args + count, 0, keywords, 0, 1, &names.stream, &stream))
        return USE_BODY;
    return launch((Signature *)signature, args[0], args + 1, count - 1, stream);
}
