/* Binding one argument. Only what is surely right is packed here: see `Signature.bind`. */
#include "core.h"

#include <float.h>
#include <math.h>

enum { KIND_OTHER, KIND_INTEGER, KIND_FLOAT32, KIND_FLOAT64 }; /* As in rules.py. */
#define EXACT_IN_FLOAT32 (1 << 24)

/* Python reads the kernel's code when the rules are first needed. */
static inline Outcome learn_rules(Signature *signature) {
    if (!signature->table && discard(PyObject_GetAttr((PyObject *)signature, names.rules)))
        return FAILED;
    return signature->table && signature->is_native ? DONE : NEEDS_PYTHON;
}

const Rule *signature_rules(Signature *signature, Py_ssize_t *count) {
    *count = Py_SIZE(signature->table) / (Py_ssize_t)sizeof(Rule);
    return (const Rule *)PyBytes_AsString(signature->table);
}

static inline Outcome put(char *out, const void *data, size_t size) {
    memcpy(out, data, size);
    return DONE;
}

static inline Outcome pack_real(const Rule *rule, double number, char *out) {
    if (rule->kind == KIND_FLOAT64) return put(out, &number, sizeof number);
    if (rule->kind != KIND_FLOAT32 || !(fabs(number) <= FLT_MAX)) return NEEDS_PYTHON;
    float narrow = (float)number;
    return put(out, &narrow, sizeof narrow);
}

static inline Outcome pack_int(const Rule *rule, PyObject *value, char *out) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) return NEEDS_PYTHON;
    if (rule->kind != KIND_INTEGER) {
        bool is_exact = -EXACT_IN_FLOAT32 <= number && number <= EXACT_IN_FLOAT32;
        return is_exact ? pack_real(rule, (double)number, out) : NEEDS_PYTHON;
    }
    if (number < rule->low || (number > 0 && (uint64_t)number > rule->high)) return NEEDS_PYTHON;
    /* CUDA's hosts are little-endian, and every argument has room for eight bytes. */
    return put(out, &number, sizeof number);
}

static Outcome pack_bytes(const Rule *rule, PyObject *bytes, char *out) {
    if (Py_SIZE(bytes) != (Py_ssize_t)rule->size) return NEEDS_PYTHON;
    return put(out, PyBytes_AsString(bytes), rule->size);
}

static inline Outcome pack_address(const Rule *rule, int64_t bit, int64_t address, char *out) {
    if (!(rule->elements & bit) || address & (rule->alignment - 1)) return NEEDS_PYTHON;
    return put(out, &address, sizeof address);
}

/* A pool's block has an owner only if it is a table of pointers. */
static inline bool is_plain(const View *array, const ContextRecord *context) {
    const Allocation *memory = array->_allocation;
    return memory && memory->context == context && !array->_strides &&
           !(memory->owner && memory->capacity);
}

static inline Outcome bind_own_array(Work *work, const Rule *rule, View *array, int64_t bit,
                                     char *out) {
    if (pack_address(rule, bit, array->_ptr, out) || (rule->writes && array->_allocation->lender) ||
        (rule->is_polled && !array->_allocation->capacity))
        return NEEDS_PYTHON;
    return add_allocation(work, array->_allocation, array->_ptr, array->_ptr + array->_nbytes,
                          rule->writes);
}

/* Binder._check_write */
static Outcome check_write(const Rule *rule, const Array *array, Operand *operand) {
    operand->writes = rule->writes;
    operand->is_changed = rule->surely_writes && array->is_tensor;
    return rule->writes && array->is_read_only ? NEEDS_PYTHON : DONE;
}

static Outcome bind_other_array(Work *work, Signature *signature, const Rule *rule, PyObject *value,
                                bool may_be_strided, char *out) {
    Array array;
    Outcome outcome = read_array(work, signature->context, value, may_be_strided, &array);
    if (outcome) return outcome;
    outcome = rule->is_polled && array.operand.allocation
                  ? NEEDS_PYTHON
                  : check_write(rule, &array, &array.operand);
    if (!outcome) outcome = pack_address(rule, array.bit, array.device_ptr, out);
    if (!outcome) outcome = add_borrowed(work, array.operand);
    Py_XDECREF(array.kept);
    return outcome;
}

/* Add an operand from earlier, with its library's stream as it is now. See `refreshed`, and for
 * an argument, which has a `rule`, Binder._refreshed. */
Outcome add_refreshed(Work *work, ContextRecord *context, const Rule *rule, PyObject *operand) {
    if (add_operand(work, operand)) return FAILED;
    Operand *kept = work->operands + work->count - 1;
    if (rule && kept->allocation && kept->allocation->lender) return NEEDS_PYTHON;
    if (kept->allocation) return kept->allocation->context == context ? DONE : NEEDS_PYTHON;
    if (kept->ordinal < 0) return DONE;
    Array array;
    Outcome outcome = read_array(work, context, kept->source, true, &array);
    if (outcome) return outcome;
    Py_XDECREF(array.kept);
    if (array.operand.allocation || array.operand.start != kept->start) return NEEDS_PYTHON;
    kept->stream = array.operand.stream == CU_STREAM_LEGACY ? 0 : array.operand.stream;
    kept->is_current = array.operand.is_current;
    if (rule) outcome = check_write(rule, &array, kept);
    work->has_changed |= kept->is_changed;
    return outcome;
}

static Outcome bind_packed(Work *work, ContextRecord *context, const Rule *rule, Packed *packed,
                           char *out) {
    if (!packed->_bytes || !packed->_operands) return NEEDS_PYTHON;
    Py_ssize_t before = work->count;
    PyObject *operands = NEW(packed->_operands);
    Outcome outcome = pack_bytes(rule, packed->_bytes, out);
    for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(operands); i++)
        outcome = add_refreshed(work, context, rule, PyTuple_GetItem(operands, i));
    Py_DECREF(operands);
    if (outcome) drop_operands(work, before);
    return outcome;
}

static Outcome pack_numpy_scalar(const Rule *rule, PyObject *value, char *out) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0) return FAILED;
    Outcome outcome =
        view.len == (Py_ssize_t)rule->size ? put(out, view.buf, rule->size) : NEEDS_PYTHON;
    PyBuffer_Release(&view);
    return outcome;
}

enum { EXACT_SCALARS, APPROVED, MEMBERS }; /* The details, as in `native_details`. */
static Outcome bind_less_usual(Work *work, Signature *signature, const Rule *rule,
                               PyObject *details, PyObject *value, char *out);

static inline Outcome bind_usual(Work *work, Signature *signature, const Rule *rule,
                                 PyObject *value, char *out) {
    if (IS_A(value, DeviceArray)) {
        View *array = (View *)value;
        return is_plain(array, signature->context)
                   ? bind_own_array(work, rule, array, array->_element_bit, out)
                   : NEEDS_PYTHON;
    }
    if (PyLong_CheckExact(value))
        return pack_int(rule, value, out) || *out & rule->multiple_mask ? NEEDS_PYTHON : DONE;
    if (PyFloat_CheckExact(value)) return pack_real(rule, PyFloat_AsDouble(value), out);
    return NEEDS_PYTHON;
}

static Outcome bind_member(Work *work, Signature *signature, PyObject *member, PyObject *whole,
                           Py_ssize_t index, char *out) {
    enum { KEY, OFFSET, RULE, DETAILS };
    PyObject *key = PyTuple_GetItem(member, KEY), *value = NULL;
    if (PyUnicode_CheckExact(key)) value = PyDict_CheckExact(whole) ? dict_item(whole, key) : NULL;
    else if (!PyDict_CheckExact(whole)) value = PySequence_GetItem(whole, index);
    if (!value) return leave_to_python();
    const Rule *rule = (const Rule *)PyBytes_AsString(PyTuple_GetItem(member, RULE));
    out += PyLong_AsSsize_t(PyTuple_GetItem(member, OFFSET));
    char number[8],
        *place = rule->size < sizeof number ? number : out; /* An int takes eight bytes. */
    Outcome outcome = bind_usual(work, signature, rule, value, place);
    if (outcome == NEEDS_PYTHON)
        outcome =
            bind_less_usual(work, signature, rule, PyTuple_GetItem(member, DETAILS), value, place);
    if (!outcome && place != out) put(out, number, rule->size);
    Py_DECREF(value);
    return outcome;
}

/* Binder._aggregate */
static Outcome bind_aggregate(Work *work, Signature *signature, const Rule *rule, PyObject *members,
                              PyObject *value, char *out) {
    if (members == Py_None || PyObject_Size(value) != Py_SIZE(members)) return NEEDS_PYTHON;
    Py_ssize_t before = work->count;
    Outcome outcome = DONE;
    memset(out, 0, rule->size);
    for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(members); i++)
        outcome = bind_member(work, signature, PyTuple_GetItem(members, i), value, i, out);
    if (outcome) drop_operands(work, before);
    return outcome;
}

static Outcome bind_by_value(const Rule *rule, PyObject *details, PyObject *value, char *out) {
    static const uint64_t null = 0;
    if (PyBytes_CheckExact(value)) return pack_bytes(rule, value, out);
    if (value == Py_None) return rule->elements ? put(out, &null, sizeof null) : NEEDS_PYTHON;
    if (PyBool_Check(value)) return rule->elements ? NEEDS_PYTHON : pack_int(rule, value, out);
    int is_exact =
        PySet_Contains(PyTuple_GetItem(details, EXACT_SCALARS), (PyObject *)Py_TYPE(value));
    return is_exact > 0 ? pack_numpy_scalar(rule, value, out) : leave_to_python();
}

static Outcome bind_less_usual(Work *work, Signature *signature, const Rule *rule,
                               PyObject *details, PyObject *value, char *out) {
    bool is_strided = IS_A(value, Strided);
    if (is_strided) {
        if (!(value = PyObject_GetAttr(value, names._state))) return FAILED;
        Py_DECREF(value); /* The wrapper keeps it. */
    }
    if (IS_A(value, DeviceArray)) {
        View *array = (View *)value;
        int is_approved = PySet_Contains(PyTuple_GetItem(details, APPROVED), array->_element);
        if (is_approved < 0 || !is_plain(array, signature->context)) return leave_to_python();
        return bind_own_array(work, rule, array, is_approved ? -1 : array->_element_bit, out);
    }
    Outcome outcome = rule->elements
                          ? bind_other_array(work, signature, rule, value, is_strided, out)
                          : NEEDS_PYTHON;
    if (outcome != NEEDS_PYTHON || is_strided) return outcome;
    if (PyDict_CheckExact(value) || PyTuple_CheckExact(value) || PyList_CheckExact(value))
        return bind_aggregate(work, signature, rule, PyTuple_GetItem(details, MEMBERS), value, out);
    outcome = bind_by_value(rule, details, value, out);
    if (!outcome) return *out & rule->multiple_mask ? NEEDS_PYTHON : DONE;
    if (outcome == FAILED || !is_record(value, PackedType)) return outcome;
    if (PySet_Contains(PyTuple_GetItem(details, APPROVED), (PyObject *)Py_TYPE(value)) < 1)
        return leave_to_python();
    return bind_packed(work, signature->context, rule, (Packed *)value, out);
}

/* `out` has ROOM_FOR(rule) bytes. */
static inline Outcome bind_natively(Work *work, Signature *signature, const Rule *rule,
                                    Py_ssize_t index, PyObject *value, char *out) {
    work->argument = index;
    Outcome outcome = bind_usual(work, signature, rule, value, out);
    if (outcome != NEEDS_PYTHON) return outcome;
    return bind_less_usual(work, signature, rule, PyTuple_GetItem(signature->details, index), value,
                           out);
}

static Outcome bind_in_python(Work *work, Signature *signature, const Rule *rule, Py_ssize_t index,
                              PyObject *value, char *out) {
    PyObject *position = PyLong_FromSsize_t(index), *data, *operands;
    PyObject *bound =
        position ? CALL_METHOD(signature, names.bind, position, value, OR_NONE(work->stream))
                 : NULL;
    Py_XDECREF(position);
    if (!bound) return FAILED;
    Outcome outcome =
        PyArg_ParseTuple(bound, "SO!", &data, &PyTuple_Type, &operands) ? DONE : FAILED;
    if (!outcome && pack_bytes(rule, data, out)) {
        PyErr_Format(PyExc_SystemError, "Argument %zd was packed to the wrong size.", index);
        outcome = FAILED;
    }
    for (Py_ssize_t i = 0; !outcome && i < Py_SIZE(operands); i++)
        outcome = add_operand(work, PyTuple_GetItem(operands, i));
    Py_DECREF(bound);
    return outcome;
}

/* Python explains a library's refusal. If it meets none, the exception was a signal handler's. */
static Outcome explain_failure(Work *work, Signature *signature, const Rule *rule, Py_ssize_t index,
                               PyObject *value, char *out) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (bind_in_python(work, signature, rule, index, value, out)) {
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    } else {
        PyErr_Restore(type, error, traceback);
    }
    return FAILED;
}

static inline Outcome bind_argument(Work *work, Signature *signature, const Rule *rule,
                                    Py_ssize_t index, PyObject *value, char *out) {
    Outcome outcome = bind_natively(work, signature, rule, index, value, out);
    if (outcome == FAILED) return explain_failure(work, signature, rule, index, value, out);
    return outcome == NEEDS_PYTHON ? bind_in_python(work, signature, rule, index, value, out)
                                   : outcome;
}
