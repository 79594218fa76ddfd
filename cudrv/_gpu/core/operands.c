/* The operands of one piece of work. */
#include "core.h"

void begin_work(Work *work) {
    work->stream = work->joined[0] = work->joined[1] = NULL;
    work->operands = work->first;
    work->count = work->argument = 0;
    work->room = INLINE_OPERANDS;
    work->joined_list = NULL;
    work->libraries[TORCH] = work->libraries[CUPY] = UNKNOWN_STREAM;
    work->table = NULL;
    work->is_uncaptured = work->has_changed = false;
}

void drop_operands(Work *work, Py_ssize_t from) {
    while (work->count > from) {
        Operand *last = work->operands + --work->count;
        Py_XDECREF((PyObject *)last->allocation);
        Py_XDECREF(last->source);
        Py_XDECREF(last->owner);
    }
}

/* Forget what ordering the work has found out. */
void forget_order(Work *work) {
    work->is_uncaptured = false;
    for (int i = 0; i < LIBRARIES; i++) Py_CLEAR(work->joined[i]);
    Py_CLEAR(work->joined_list);
}

void end_work(Work *work) {
    drop_operands(work, 0);
    if (work->operands != work->first) PyMem_Free(work->operands);
    Py_XDECREF((PyObject *)work->stream);
    forget_order(work);
}

static Outcome make_room(Work *work) {
    Operand *larger = PyMem_Malloc(2 * (size_t)work->room * sizeof(Operand));
    if (!larger) return discard(PyErr_NoMemory());
    memcpy(larger, work->operands, (size_t)work->count * sizeof(Operand));
    if (work->operands != work->first) PyMem_Free(work->operands);
    work->operands = larger;
    work->room *= 2;
    return DONE;
}

static Outcome add(Work *work, Operand operand) {
    if (work->count == work->room && make_room(work)) return FAILED;
    Py_XINCREF((PyObject *)operand.allocation);
    Py_XINCREF(operand.source);
    Py_XINCREF(operand.owner);
    operand.argument = work->argument;
    work->has_changed |= operand.is_changed;
    work->operands[work->count++] = operand;
    return DONE;
}

static inline Outcome add_allocation(Work *work, Allocation *allocation, int64_t start,
                                     int64_t stop, bool writes) {
    if (work->count == work->room && make_room(work)) return FAILED;
    Operand *operand = work->operands + work->count++;
    operand->allocation = (Allocation *)NEW(allocation);
    operand->source = operand->owner = NULL;
    operand->start = start;
    operand->stop = stop;
    operand->argument = work->argument;
    operand->writes = writes;
    operand->is_current = operand->is_changed = false;
    return DONE;
}

Outcome add_borrowed(Work *work, Operand operand) {
    if (operand.stream == CU_STREAM_LEGACY) operand.stream = 0;
    return add(work, operand);
}

/* Add one of Python's operands. */
Outcome add_operand(Work *work, PyObject *operand) {
    int64_t range[2];
    PyObject *memory = unpack_numbers(operand, 1, 2, range) ? PyTuple_GetItem(operand, 0) : NULL;
    PyObject *flag = memory ? PyTuple_GetItem(operand, 3) : NULL;
    int writes = flag ? PyObject_IsTrue(flag) : -1;
    if (writes >= 0 && is_record(memory, AllocationType) && ((Allocation *)memory)->context)
        return add_allocation(work, (Allocation *)memory, range[0], range[1], writes);
    if (writes < 0 || !is_record(memory, BorrowedType)) {
        PyErr_Format(PyExc_ValueError, "%R is not a range of addresses in some memory.", operand);
        return FAILED;
    }
    Borrowed *thing = (Borrowed *)memory;
    return add(work, (Operand){NULL, OR_NONE(thing->source), OR_NONE(thing->owner), range[0],
                               range[1], thing->ordinal, thing->stream, 0, writes,
                               thing->is_current, thing->is_changed});
}

/* Some of the operands, as Python has them. */
PyObject *operand_tuple(Work *work, Py_ssize_t from, Py_ssize_t to) {
    PyObject *tuple = PyTuple_New(to - from);
    for (Py_ssize_t i = from; tuple && i < to; i++) {
        const Operand *operand = work->operands + i;
        PyObject *memory = Py_XNewRef((PyObject *)operand->allocation);
        if (!memory)
            memory = PyObject_CallFunction((PyObject *)BorrowedType, "OOLLi", operand->source,
                                           operand->owner, (long long)operand->ordinal,
                                           (long long)operand->stream, operand->is_current);
        if (memory && operand->is_changed) ((Borrowed *)memory)->is_changed = true;
        PyObject *start = PyLong_FromLongLong(operand->start),
                 *stop = PyLong_FromLongLong(operand->stop);
        PyObject *writes = operand->writes ? Py_True : Py_False;
        PyObject *item =
            memory && start && stop ? PyTuple_Pack(4, memory, start, stop, writes) : NULL;
        Py_XDECREF(memory);
        Py_XDECREF(start);
        Py_XDECREF(stop);
        if (item) PyTuple_SetItem(tuple, i - from, item);
        else Py_CLEAR(tuple);
    }
    return tuple;
}

/* work.watched */
Outcome add_watched(Work *work) {
    if (!Py_SIZE(shared.watchers)) return DONE;
    PyObject *operands = CALL(shared.watched, work->stream);
    Outcome outcome = operands ? DONE : FAILED;
    for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(operands); i++)
        outcome = add_operand(work, PyList_GetItem(operands, i));
    Py_XDECREF(operands);
    return outcome;
}

/* libraries.increment_versions, for the tensors that the work has changed. */
Outcome increment_versions(Work *work) {
    Py_ssize_t count = 0;
    for (EACH_OPERAND(work)) count += each->is_changed;
    PyObject *tensors = PyTuple_New(count);
    if (!tensors) return FAILED;
    for (EACH_OPERAND(work))
        if (each->is_changed) PyTuple_SetItem(tensors, --count, NEW(each->source));
    Outcome outcome = discard(CALL(shared.increment_versions, tensors));
    Py_DECREF(tensors);
    return outcome;
}
