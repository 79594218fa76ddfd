/* Launching an executable graph, and changing an argument in it. See executable.py. */
#include "core.h"

#define MAX_PARAMETERS 256

/* The graph of a public object, locked, or else NULL, perhaps with an exception. */
static Executable *lock_graph(PyObject *wrapper) {
    /* In a forked child or a host function, the lock's owner may never release it. */
    if (check_usable()) return NULL;
    Executable *graph = (Executable *)((Wrapper *)wrapper)->_state;
    if (!graph || !IS_A(graph, Executable) || !graph->is_native) return NULL;
    return discard(CALL_METHOD(graph->lock, names.acquire)) ? NULL : graph;
}

static void unlock_graph(Executable *graph) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    discard(CALL_METHOD(graph->lock, names.release));
    PyErr_Restore(type, value, traceback);
}

static Outcome submit_graph(Work *work, void *details) {
    Executable *graph = details;
    if (!graph->stream) return NEEDS_PYTHON; /* A signal handler has closed it. */
    CHECKED(cuGraphLaunch, graph->value, work->stream->value);
    return note_launch(graph->launched, work->stream->timeline, 0);
}

static bool are_all_ours(PyObject *operands) {
    for (Py_ssize_t i = 0; i < Py_SIZE(operands); i++)
        if (!is_record(PyTuple_GetItem(PyTuple_GetItem(operands, i), 0), AllocationType))
            return false;
    return true;
}

/* Executable.add_operands for a `change` of 1, and drop_operands for -1. */
static Outcome count_operands(PyObject *table, PyObject *operands, int change) {
    for (Py_ssize_t i = 0; i < Py_SIZE(operands); i++) {
        PyObject *operand = PyTuple_GetItem(operands, i), *memory = PyTuple_GetItem(operand, 0);
        PyObject *writes = PyObject_IsTrue(PyTuple_GetItem(operand, 3)) ? Py_True : Py_False;
        PyObject *key = PyTuple_Pack(((Allocation *)memory)->capacity ? 2 : 4, memory, writes,
                                     PyTuple_GetItem(operand, 1), PyTuple_GetItem(operand, 2));
        if (!key) return FAILED;
        int64_t range[2] = {0}, known[2], uses = 0;
        PyObject *entry = dict_item(table, key);
        unpack_numbers(operand, 1, 2, range);
        if (unpack_numbers(entry, 1, 2, known) && unpack_numbers(entry, 4, 1, &uses)) {
            if (known[0] < range[0]) range[0] = known[0];
            if (known[1] > range[1]) range[1] = known[1];
        }
        Py_XDECREF(entry);
        int status;
        if (uses + change > 0) {
            PyObject *ends = number_pair(range[0], range[1]),
                     *total = PyLong_FromLongLong(uses + change);
            entry = ends && total ? PyTuple_Pack(5, memory, PyTuple_GetItem(ends, 0),
                                                 PyTuple_GetItem(ends, 1), writes, total)
                                  : NULL;
            Py_XDECREF(ends);
            Py_XDECREF(total);
            status = entry ? PyDict_SetItem(table, key, entry) : -1;
            Py_XDECREF(entry);
        } else {
            status = PyDict_DelItem(table, key);
        }
        Py_DECREF(key);
        if (status < 0) return FAILED;
    }
    return DONE;
}

/* Give a node `new` as the operands of one argument. They and the old ones are all ours. */
static Outcome swap_operands(Executable *graph, Node *node, Py_ssize_t index, PyObject *new) {
    PyObject *old = list_item(node->operands, index), *table = NEW(graph->operands);
    Outcome outcome = count_operands(table, new, 1);
    if (!outcome && graph->branches && (Py_SIZE(old) || Py_SIZE(new)))
        outcome = PySet_Add(graph->moved, (PyObject *)node) < 0 ? FAILED : DONE;
    if (!outcome) outcome = PyList_SetItem(node->operands, index, NEW(new)) < 0 ? FAILED : DONE;
    if (!outcome) outcome = count_operands(table, old, -1);
    Py_XDECREF(old);
    Py_DECREF(table);
    return outcome;
}

/* Executable._check. The lock keeps the node's bytes alive. */
static Outcome check_node(Executable *graph, Node *node) {
    void *parameters[MAX_PARAMETERS];
    Py_ssize_t count = Py_SIZE(node->data);
    if (!node->signature->program) return DONE;
    if (count > MAX_PARAMETERS) return NEEDS_PYTHON;
    Shape shape;
    memcpy(&shape, PyBytes_AsString(node->config->_shape), sizeof shape);
    Work work;
    begin_work(&work);
    Outcome outcome = DONE;
    for (; !outcome && work.argument < count; work.argument++) {
        PyObject *operands = PyList_GetItem(node->operands, work.argument);
        parameters[work.argument] = PyBytes_AsString(PyList_GetItem(node->data, work.argument));
        for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(operands); i++)
            outcome = add_operand(&work, PyTuple_GetItem(operands, i));
    }
    Py_ssize_t given = work.count;
    if (!outcome) outcome = check_lengths(&work, node->signature, &shape, parameters, count);
    if (!outcome && !graph->stream) outcome = NEEDS_PYTHON;
    if (!outcome && (work.count > given || Py_SIZE(PyList_GetItem(node->operands, count)))) {
        PyObject *halos = operand_tuple(&work, given, work.count);
        outcome = halos ? swap_operands(graph, node, count, halos) : FAILED;
        Py_XDECREF(halos);
    }
    end_work(&work);
    return outcome;
}

static Outcome check_changed_nodes(Executable *graph) {
    Outcome outcome = DONE;
    while (!outcome && PySet_Size(graph->unchecked)) {
        PyObject *node = PySet_Pop(graph->unchecked);
        outcome = node ? check_node(graph, (Node *)node) : FAILED;
        if (node && outcome && PySet_Add(graph->unchecked, node) < 0) outcome = FAILED;
        Py_XDECREF(node);
    }
    return outcome;
}

static Outcome launch_graph(Work *work, Executable *graph, PyObject *stream) {
    Outcome outcome = check_changed_nodes(graph);
    if (!outcome && graph->branches && PySet_Size(graph->moved))
        outcome = discard(CALL_METHOD(graph, names.check_branches));
    if (outcome || !graph->stream) return outcome ? outcome : NEEDS_PYTHON;
    if (choose_stream(graph->stream->context, stream, &work->stream)) return FAILED;
    bool is_chosen = work->stream;
    if (!is_chosen && is_in_capture_block(NULL)) return NEEDS_PYTHON;
    if (!is_chosen) work->stream = (StreamRecord *)Py_XNewRef((PyObject *)graph->stream);
    if (!work->stream) return NEEDS_PYTHON;
    PyObject *operand;
    for (Py_ssize_t at = 0; PyDict_Next(graph->operands, &at, NULL, &operand);)
        if (add_operand(work, operand)) return FAILED;
    PyObject *borrowed = NEW(graph->borrowed);
    for (Py_ssize_t at = 0; !outcome && PyDict_Next(borrowed, &at, NULL, &operand);)
        outcome = add_refreshed(work, work->stream->context, NULL, operand);
    Py_DECREF(borrowed);
    bool pushed = false, capturing = false;
    if (!outcome) outcome = enter_context(work->stream->context, &pushed);
    if (!outcome) outcome = would_be_captured(work, &capturing);
    if (!outcome && !capturing && !is_chosen)
        outcome = is_side_stream_capturing(work, work->stream->context, &capturing);
    if (!outcome) outcome = capturing ? NEEDS_PYTHON : run(work, submit_graph, graph, true);
    leave_context(pushed);
    return outcome;
}

TWIN(graph_launch) {
    PyObject *stream;
    if (!parse(args, count, keywords, 0, 1, &names.stream, &stream)) return USE_BODY;
    Executable *graph = lock_graph(self);
    if (!graph) return PyErr_Occurred() ? NULL : USE_BODY;
    Work work;
    begin_work(&work);
    Outcome outcome = launch_graph(&work, graph, stream);
    unlock_graph(graph);
    if (!outcome && work.stream->context->syncs)
        outcome = discard(CALL(shared.wait_after_launch, work.stream));
    end_work(&work);
    return none_unless(outcome);
}

/* Executable._update, with `data` at `index`. The lock keeps the node's other bytes alive. */
static Outcome update(Executable *graph, Node *node, Py_ssize_t index, PyObject *data) {
    void *parameters[MAX_PARAMETERS];
    for (Py_ssize_t i = 0; i < Py_SIZE(node->data); i++)
        parameters[i] = PyBytes_AsString(i == index ? data : PyList_GetItem(node->data, i));
    NodeParameters native = {.function = node->signature->kernel->value, .parameters = parameters};
    memcpy(&native.shape, PyBytes_AsString(node->config->_shape), sizeof native.shape);
    bool pushed;
    if (enter_context(node->signature->context, &pushed)) return FAILED;
    int code;
    node->is_unwritten = true;
    ASK(code, cuGraphExecKernelNodeSetParams_v2, graph->value, node->value, &native);
    leave_context(pushed);
    if (code) return raise_driver_error(code, "cuGraphExecKernelNodeSetParams_v2");
    return PyList_SetItem(node->data, index, NEW(data)) < 0 ? FAILED : DONE;
}

static Outcome replace(Executable *graph, Node *node, Py_ssize_t index, PyObject *data,
                       PyObject *new) {
    PyObject *old = list_item(node->operands, index);
    bool is_usual = old && graph->stream && are_all_ours(old) && are_all_ours(new);
    Py_XDECREF(old);
    if (!is_usual) return NEEDS_PYTHON;
    if (node->signature->program && PySet_Add(graph->unchecked, (PyObject *)node) < 0)
        return FAILED;
    return update(graph, node, index, data) ? FAILED : swap_operands(graph, node, index, new);
}

/* Executable.set_argument */
static Outcome set_argument(Executable *graph, Node *node, int64_t index, PyObject *value) {
    Py_ssize_t total;
    if (!node->signature->is_native || node->green_context) return NEEDS_PYTHON;
    const Rule *rules = signature_rules(node->signature, &total);
    int64_t visible = total - node->signature->hidden;
    if (index < 0) index += visible;
    char out[256];
    if (index < 0 || index >= visible || total > MAX_PARAMETERS || total != Py_SIZE(node->data) ||
        ROOM_FOR(rules + index) > sizeof out)
        return NEEDS_PYTHON;
    Work work;
    begin_work(&work);
    Outcome outcome =
        bind_natively(&work, node->signature, rules + index, (Py_ssize_t)index, value, out);
    if (!outcome) {
        PyObject *data = PyBytes_FromStringAndSize(out, rules[index].size);
        PyObject *operands = data ? operand_tuple(&work, 0, work.count) : NULL;
        outcome = operands ? replace(graph, node, (Py_ssize_t)index, data, operands) : FAILED;
        Py_XDECREF(data);
        Py_XDECREF(operands);
    }
    end_work(&work);
    return outcome;
}

TWIN(graph_set_arg) {
    PyObject *parameters[] = {names.index, names.value}, *found[2];
    int64_t index;
    if (!parse(args, count, keywords, 2, 2, parameters, found) || !as_number(found[0], &index))
        return USE_BODY;
    Executable *graph = lock_graph(self);
    if (!graph) return PyErr_Occurred() ? NULL : USE_BODY;
    PyObject *node = list_item(graph->nodes, (Py_ssize_t)((Wrapper *)self)->_index);
    Outcome outcome = node ? set_argument(graph, (Node *)node, index, found[1]) : NEEDS_PYTHON;
    unlock_graph(graph);
    Py_XDECREF(node);
    return outcome ? none_unless(outcome) : NEW(self);
}
