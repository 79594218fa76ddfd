/* The block of `Stream.using`. See using.py. No interrupt can arrive in its two methods. */
#include "core.h"

typedef struct {
    PyObject_HEAD PyObject *arrays; /* Until the block begins. */
    OpenBlock open;
    bool pushed;
    Work work;
} Block;

/* using.written */
static Outcome add_written(Work *work, PyObject *value) {
    Layout layout;
    const View *array = (View *)value;
    Allocation *own = IS_A(value, DeviceArray) ? array->_allocation : NULL;
    if (own && own->context == work->stream->context && !own->owner && read_layout(array, &layout))
        return add_allocation(work, own, array->_ptr, array->_ptr + span_bytes(&layout), true);
    PyObject *operands = CALL(shared.written, value, work->stream);
    Outcome outcome = operands ? DONE : FAILED;
    for (Py_ssize_t i = 0; !outcome && i < PyList_Size(operands); i++)
        outcome = add_operand(work, PyList_GetItem(operands, i));
    Py_XDECREF(operands);
    return outcome;
}

static Outcome begin_block(Block *self, PyObject *arrays) {
    Work *work = &self->work;
    Outcome outcome = check_usable();
    if (!outcome) outcome = enter_context(work->stream->context, &self->pushed);
    for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(arrays); i++)
        outcome = add_written(work, PyTuple_GetItem(arrays, i));
    if (!outcome) outcome = check_captures(work);
    if (!outcome) outcome = add_watched(work);
    if (!outcome) outcome = order(work);
    forget_order(work); /* The end of the block orders the work afresh. */
    if (!outcome && !open_block(&self->open, work->stream)) return DONE;
    leave_context(self->pushed);
    return FAILED;
}

static Outcome end_block(Block *self, bool has_failed) {
    if (!self->open.entry) return DONE;
    close_block(&self->open);
    self->work.libraries[TORCH] = self->work.libraries[CUPY] = UNKNOWN_STREAM;
    Outcome outcome = check_usable() ? FAILED : run(&self->work, submit_in_python, Py_None, false);
    leave_context(self->pushed);
    if (outcome && has_failed && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); /* The block's own exception says more. */
        outcome = DONE;
    }
    return outcome;
}

/* A block that has ended keeps nothing alive. */
static void empty_block(Block *self) {
    end_work(&self->work);
    begin_work(&self->work);
}

static PyObject *enter_block(PyObject *object, PyObject *unused) {
    (void)unused;
    Block *self = (Block *)object;
    Outcome outcome = FAILED;
    LOCK;
    PyObject *arrays = self->arrays;
    self->arrays = NULL;
    if (!arrays) PyErr_SetString(PyExc_RuntimeError, "Call using() again for each with block.");
    else if ((outcome = begin_block(self, arrays))) empty_block(self);
    Py_XDECREF(arrays);
    UNLOCK;
    return none_unless(outcome);
}

static PyObject *exit_block(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    Outcome outcome = DONE;
    LOCK;
    if (((Block *)self)->open.entry) {
        outcome = end_block((Block *)self, count && args[0] != Py_None);
        empty_block((Block *)self);
    }
    UNLOCK;
    return none_unless(outcome);
}

static void free_block(PyObject *object) {
    Block *self = (Block *)object;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    LOCK;
    if (end_block(self, true)) PyErr_WriteUnraisable(NULL);
    UNLOCK;
    empty_block(self);
    Py_XDECREF(self->arrays);
    PyErr_Restore(type, value, traceback);
    PyObject_Free(object);
    Py_DECREF(BlockType);
}

TWIN(stream_using) {
    StreamRecord *stream = keywords ? NULL : own_stream(self);
    if (!stream) return USE_BODY;
    Block *block = (Block *)PyType_GenericAlloc(BlockType, 0);
    if (!block) {
        Py_DECREF(stream);
        return NULL;
    }
    begin_work(&block->work);
    block->work.stream = stream;
    if (!(block->arrays = PyTuple_New(count))) Py_CLEAR(block);
    for (Py_ssize_t i = 0; block && i < count; i++) PyTuple_SetItem(block->arrays, i, NEW(args[i]));
    return (PyObject *)block;
}

static PyMethodDef block_methods[] = {
    {"__enter__", enter_block, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))exit_block, METH_FASTCALL, NULL},
    {0},
};
static PyType_Slot block_slots[] = {
    {Py_tp_dealloc, free_block}, {Py_tp_methods, block_methods}, {0}};
PyType_Spec block_spec = {"cudrv._gpu.core._core.Block", sizeof(Block), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots};
PyTypeObject *BlockType;
