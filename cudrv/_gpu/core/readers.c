/* Reading other libraries' arrays. Each reader follows the one in readers.py for the same types. */
#include "core.h"
#include "dlpack.h"

enum { CUPY_READER = 1, JAX_READER }; /* As in readers.py. */

static void describe(Array *array, PyObject *value, int64_t ptr, int64_t nbytes, int64_t ordinal) {
    array->device_ptr = ptr;
    array->operand = (Operand){.source = value,
                               .owner = value,
                               .start = ptr,
                               .stop = ptr + nbytes,
                               .ordinal = ordinal,
                               .stream = NO_STREAM};
}

/* The count of elements, or 0 unless they are C-contiguous. */
static int64_t dense_count(Py_ssize_t ndim, const int64_t *shape, const int64_t *strides) {
    uint64_t count = 1;
    while (ndim-- > 0) {
        if (strides && shape[ndim] != 1 && (uint64_t)strides[ndim] != count) return 0;
        count *= (uint64_t)shape[ndim];
    }
    return (int64_t)count;
}

static uint32_t dlpack_bit(const Tensor *tensor) {
    const uint32_t *bits = (const uint32_t *)PyBytes_AsString(shared.dlpack_bits);
    for (int width = 0; tensor->lanes == 1 && tensor->code < 16 && width < 4; width++)
        if (tensor->bits == 8 << width) return bits[4 * tensor->code + width];
    return 0;
}

static bool is_true(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_True;
}

/* From tensors.find_layout. All but the bit are indices of words. */
typedef struct {
    uint64_t impl, keys, negative_bit, storage, data, nbytes;
} TensorLayout;

/* tensors.holds_its_values. DLPack shows neither a lazy negative nor a storage that has shrunk. */
static Outcome check_tensor(PyObject *value, int64_t stop) {
    if (!PyBytes_CheckExact(shared.tensor_layout))
        return is_true(PyObject_CallFunction(shared.holds_its_values, "OL", value, (long long)stop))
                   ? DONE
                   : leave_to_python();
    const TensorLayout *at = (const TensorLayout *)PyBytes_AsString(shared.tensor_layout);
    const uint64_t *impl = ((const uint64_t **)value)[at->impl];
    const uint64_t *storage = (const uint64_t *)(uintptr_t)impl[at->storage];
    bool reaches =
        storage && storage[at->data] && (uint64_t)stop <= storage[at->data] + storage[at->nbytes];
    return reaches && !(impl[at->keys] & at->negative_bit) ? DONE : NEEDS_PYTHON;
}

/* ArrayView.operand: the elements from the first to the last, or 0 if a stride is negative. */
static int64_t strided_count(const Tensor *tensor) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        if (!tensor->strides || tensor->strides[axis] < 0 || !tensor->shape[axis]) return 0;
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    }
    return last + 1;
}

/* Describe a DLPack tensor, which so far has no stream. */
static Outcome read_tensor(const ContextRecord *context, const Tensor *tensor, PyObject *value,
                           bool may_be_strided, Array *array) {
    int64_t count = dense_count(tensor->ndim, tensor->shape, tensor->strides);
    array->strides = count ? NULL : tensor->strides;
    array->axes = tensor->ndim;
    array->bit = dlpack_bit(tensor);
    if (!count && may_be_strided) count = strided_count(tensor);
    if (tensor->device_type != DLPACK_CUDA || tensor->device_id != context->ordinal ||
        !tensor->data || !count || !array->bit)
        return NEEDS_PYTHON;
    describe(array, value, tensor->data + tensor->byte_offset, count * (tensor->bits / 8),
             context->ordinal);
    return DONE;
}

static Outcome read_table(Work *work, ContextRecord *context, const ExchangeTable *table,
                          PyObject *value, bool may_be_strided, Array *array) {
    Tensor tensor;
    if (table->borrow(value, &tensor)) return leave_to_python();
    Outcome outcome = read_tensor(context, &tensor, value, may_be_strided, array);
    array->is_tensor = shared.Tensor && is_record(value, (PyTypeObject *)shared.Tensor);
    if (!outcome && array->is_tensor) outcome = check_tensor(value, array->operand.stop);
    if (outcome) return outcome;
    if (work->table != table) {
        work->table = NULL;
        if (table->current_stream(DLPACK_CUDA, tensor.device_id, &work->table_stream))
            return leave_to_python();
        work->table = table;
        if (array->is_tensor && work->table_stream != CU_STREAM_LEGACY)
            work->libraries[TORCH] = work->table_stream;
    }
    array->operand.stream = work->table_stream;
    array->operand.is_current = true;
    return DONE;
}

static bool read_dtype(PyObject *value, Element *element) {
    PyObject *dtype = PyObject_GetAttr(value, names.dtype);
    bool found = find_element(dtype, element);
    if (found) Py_DECREF(element->object);
    Py_XDECREF(dtype);
    return found;
}

static Outcome read_cupy(Work *work, ContextRecord *context, PyObject *value, Array *array) {
    int64_t ptr = 0, ordinal = 0, count = 0;
    Element element = {0};
    PyObject *data = PyObject_GetAttr(value, names.data);
    bool found = number_attribute(data, names.ptr, &ptr) &&
                 number_attribute(data, names.device_id, &ordinal) &&
                 number_attribute(value, names.size, &count) && read_dtype(value, &element) &&
                 is_true(PyObject_GetAttr(value, names._c_contiguous));
    Py_XDECREF(data);
    if (!found || !ptr || ordinal != context->ordinal) return leave_to_python();
    array->bit = element.bit;
    describe(array, value, ptr, count * element.size, ordinal);
    array->operand.is_current = true;
    return stream_of_library(work, context, CUPY, &array->operand.stream);
}

static Outcome read_jax(ContextRecord *context, PyObject *value, bool may_be_strided,
                        Array *array) {
    if (!is_true(CALL_METHOD(value, names.is_ready))) return leave_to_python();
    PyObject *capsule = CALL_METHOD(value, names.__dlpack__);
    const ManagedTensor *managed = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    Outcome outcome = managed ? read_tensor(context, &managed->tensor, value, may_be_strided, array)
                              : leave_to_python();
    if (outcome) Py_XDECREF(capsule);
    else array->kept = array->operand.owner = capsule;
    array->is_read_only = true;
    return outcome;
}

/* A single record may be meant by value. */
static Outcome read_pinned(PyObject *value, Array *array) {
    Py_buffer view;
    Element element;
    if (!read_dtype(value, &element) || PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0)
        return leave_to_python();
    int64_t address = (int64_t)(uintptr_t)view.buf, nbytes = view.len;
    array->is_read_only = view.readonly;
    PyBuffer_Release(&view);
    bool overlaps;
    Allocation *region = nbytes > element.size ? find_region(address, nbytes, &overlaps) : NULL;
    if (!region) return NEEDS_PYTHON;
    array->kept = (PyObject *)region;
    array->bit = element.bit;
    array->device_ptr = region->device_ptr + address - region->ptr;
    array->operand = (Operand){.allocation = region, .start = address, .stop = address + nbytes};
    return DONE;
}

Outcome read_array(Work *work, ContextRecord *context, PyObject *value, bool may_be_strided,
                   Array *array) {
    array->is_read_only = array->is_tensor = false;
    array->kept = NULL;
    array->strides = NULL;
    if (IS_A(value, ndarray)) return read_pinned(value, array);
    int64_t reader = 0;
    PyObject *entry = dict_item(shared.array_readers, (PyObject *)Py_TYPE(value));
    as_number(entry, &reader);
    Py_XDECREF(entry);
    if (!reader || !context->is_primary) return NEEDS_PYTHON;
    if (reader == CUPY_READER) return read_cupy(work, context, value, array);
    if (reader == JAX_READER) return read_jax(context, value, may_be_strided, array);
    return read_table(work, context, (const ExchangeTable *)(uintptr_t)reader, value,
                      may_be_strided, array);
}
