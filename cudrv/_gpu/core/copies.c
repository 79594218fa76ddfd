/* Zeroing and copies of our own contiguous arrays and 2-D views. See transfers.py and boxes.py. */
#include "core.h"

#define SMALLEST_STAGED (8 << 20) /* As in staging.py. */

#define BUFFER_BYTES (16 << 10) /* These two are as in transfers.py. */
#define MOST_AT_ONCE (2 << 20)
#define MAX_PITCH INT32_MAX /* As in boxes.py. */

/* An array's bytes. A contiguous array is one row. */
typedef struct {
    size_t width, height, pitch;
} Rows;

typedef struct {
    int64_t source, destination;
    size_t nbytes;
    bool is_upload;
    Rows from, to;
    bool waits_first;
} Copy;

/* `stream` is a `Stream`, or the state of one. */
static Outcome begin_on(Work *work, PyObject *stream) {
    begin_work(work);
    if (check_usable()) return FAILED;
    work->stream = IS_A(stream, StreamState) ? (StreamRecord *)NEW(stream) : own_stream(stream);
    const Capture *capture = work->stream ? work->stream->timeline->capture : NULL;
    return work->stream && !(capture && capture->depth) ? DONE : NEEDS_PYTHON;
}

static bool find_rows(const View *array, Rows *rows) {
    int64_t shape[2], strides[2];
    *rows = (Rows){(size_t)array->_nbytes, 1, (size_t)array->_nbytes};
    if (!array->_strides) return true;
    if (Py_SIZE(array->_shape) != 2 || !unpack_numbers(array->_shape, 0, 2, shape) ||
        !unpack_numbers(array->_strides, 0, 2, strides) ||
        shape[0] * shape[1] * strides[1] != array->_nbytes || strides[0] > MAX_PITCH)
        return false;
    *rows = (Rows){(size_t)(shape[1] * strides[1]), (size_t)shape[0], (size_t)strides[0]};
    return true;
}

static Outcome add_array(Work *work, PyObject *object, bool writes, Rows *rows) {
    View *array = (View *)object;
    if (!IS_A(object, DeviceArray) || !array->_allocation || !array->_nbytes ||
        (writes && array->_allocation->lender) ||
        array->_allocation->context != work->stream->context || !find_rows(array, rows))
        return NEEDS_PYTHON;
    int64_t span = (int64_t)((rows->height - 1) * rows->pitch + rows->width);
    return add_allocation(work, array->_allocation, array->_ptr, array->_ptr + span, writes);
}

/* Whether sides._check_rows has nothing to look at. */
static bool has_shape(const View *array, Py_ssize_t ndim, const int64_t *shape) {
    int64_t own[MOST_AXES];
    if (ndim < 2 || Py_SIZE(array->_shape) < 2) return true;
    return ndim <= MOST_AXES && ndim == Py_SIZE(array->_shape) &&
           unpack_numbers(array->_shape, 0, ndim, own) &&
           !memcmp(own, shape, (size_t)ndim * sizeof *own);
}

static bool is_in_rows(const Copy *copy) {
    return copy->from.height > 1 || copy->to.height > 1;
}

/* A contiguous side is divided into rows like the other's. */
static CopySide copy_side(int64_t address, bool is_host, Rows own, Rows model) {
    CopySide side = {.pitch = own.height > 1 ? own.pitch : model.width, .rows = model.height};
    side.type = is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    *(is_host ? &side.host : &side.device) = address;
    return side;
}

static Outcome submit_rows(Work *work, const Copy *copy, bool from_host, bool to_host) {
    Rows model = copy->from.height > 1 ? copy->from : copy->to;
    Copy3D box = {copy_side(copy->source, from_host, copy->from, model),
                  copy_side(copy->destination, to_host, copy->to, model), model.width, model.height,
                  1};
    CHECKED(cuMemcpy3DAsync_v2, &box, work->stream->value);
    return DONE;
}

static Outcome submit_memset(Work *work, void *details) {
    const View *array = details;
    CHECKED(cuMemsetD8Async, array->_ptr, 0, (size_t)array->_nbytes, work->stream->value);
    return DONE;
}

TWIN(stream_memset_zeros) {
    PyObject *array;
    if (!parse(args, count, keywords, 1, 1, &names.array, &array)) return USE_BODY;
    Work work;
    Rows rows;
    Outcome outcome = begin_on(&work, self);
    if (!outcome) outcome = add_array(&work, array, true, &rows);
    if (!outcome)
        outcome = rows.height > 1 ? NEEDS_PYTHON : run(&work, submit_memset, array, false);
    end_work(&work);
    return none_unless(outcome);
}

/* The source, the destination and `blocking`, which has to be a bool. */
static bool parse_copy(PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                       PyObject **found) {
    PyObject *parameters[] = {names.src, names.dst, names.blocking};
    return count < 3 && parse(args, count, keywords, 2, 3, parameters, found) &&
           (!found[2] || PyBool_Check(found[2]));
}

static Outcome submit_on_device(Work *work, void *details) {
    const Copy *copy = details;
    if (is_in_rows(copy)) return submit_rows(work, copy, false, false);
    CHECKED(cuMemcpyDtoDAsync_v2, copy->destination, copy->source, copy->nbytes,
            work->stream->value);
    return DONE;
}

TWIN(stream_memcpy_dtod) {
    PyObject *parameters[] = {names.src, names.dst}, *found[2];
    if (!parse(args, count, keywords, 2, 2, parameters, found)) return USE_BODY;
    Work work;
    Rows read, written;
    Outcome outcome = begin_on(&work, self);
    if (!outcome) outcome = add_array(&work, found[0], false, &read);
    if (!outcome) outcome = add_array(&work, found[1], true, &written);
    if (!outcome) {
        const View *from = (View *)found[0], *to = (View *)found[1];
        Copy copy = {from->_ptr, to->_ptr, (size_t)to->_nbytes, false, read, written, false};
        Layout layout;
        bool matches = from->_element == to->_element && from->_nbytes == to->_nbytes &&
                       read_layout(from, &layout) && has_shape(to, layout.ndim, layout.shape) &&
                       (read.height == written.height || read.height == 1 || written.height == 1);
        const Operand *sides = work.operands;
        bool are_apart = sides[0].stop <= sides[1].start || sides[1].stop <= sides[0].start;
        outcome = matches && are_apart ? run(&work, submit_on_device, &copy, false) : NEEDS_PYTHON;
    }
    end_work(&work);
    return none_unless(outcome);
}

static Outcome submit_transfer(Work *work, void *details) {
    const Copy *copy = details;
    Handle stream = work->stream->value;
    if (copy->waits_first && wait_for_stream(work->stream)) return FAILED;
    if (is_in_rows(copy)) return submit_rows(work, copy, copy->is_upload, !copy->is_upload);
    if (copy->is_upload)
        CHECKED(cuMemcpyHtoDAsync_v2, copy->destination, (void *)(uintptr_t)copy->source,
                copy->nbytes, stream);
    else
        CHECKED(cuMemcpyDtoHAsync_v2, (void *)(uintptr_t)copy->destination, copy->source,
                copy->nbytes, stream);
    return DONE;
}

/* Whether the driver's own copy serves for host memory that is not one of our regions. */
static Outcome check_small_pageable(Work *work, int64_t address, int64_t nbytes, bool is_upload) {
    const ContextRecord *context = work->stream->context;
    if (nbytes >= SMALLEST_STAGED || !context->stages_pageable ||
        (is_upload && (!work->operands->allocation->capacity ||
                       context->callbacks_queued != context->callbacks_done)))
        return NEEDS_PYTHON;
    int asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE, memory_type = 0;
    void *answer = &memory_type;
    CHECKED(cuPointerGetAttributes, 1, &asked, &answer, address);
    return memory_type ? NEEDS_PYTHON : DONE;
}

/* The GPU may still write to a pageable array whose download has failed or been interrupted. */
static void hold_after_failure(Timeline *timeline, PyObject *host, int64_t nbytes) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    hold(timeline, host, timeline->stamped, nbytes);
    PyErr_Restore(type, value, traceback);
}

/* The context is current, and `work` has the device's side. With no `host`, the address is that of
 * a few bytes on the stack. */
static Outcome transfer(Work *work, Rows rows, PyObject *host, int64_t address, bool is_upload,
                        bool blocks) {
    int64_t ptr = work->operands->start, nbytes = (int64_t)(rows.width * rows.height);
    Rows dense = {(size_t)nbytes, 1, (size_t)nbytes};
    Copy copy = is_upload ? (Copy){address, ptr, dense.width, true, dense, rows, false}
                          : (Copy){ptr, address, dense.width, false, rows, dense, false};
    bool capturing = false;
    if (blocks && would_be_captured(work, &capturing)) return FAILED;
    if (capturing) return NEEDS_PYTHON;
    bool overlaps = true;
    Allocation *region = host ? find_region(address, nbytes, &overlaps) : NULL;
    Outcome outcome = host ? NEEDS_PYTHON : DONE;
    if (region) outcome = add_allocation(work, region, address, address + nbytes, !is_upload);
    else if (blocks && !overlaps) outcome = check_small_pageable(work, address, nbytes, is_upload);
    bool is_managed = blocks && region && region->kind &&
                      PyUnicode_CompareWithASCIIString(region->kind, "pinned");
    Py_XDECREF((PyObject *)region);
    if (outcome) return outcome;
    bool waits = blocks && (region || !is_upload || is_in_rows(&copy));
    PyObject *buffers = work->stream->context->spare_buffers;
    bool is_buffered = !region && !is_upload && nbytes <= BUFFER_BYTES;
    if (is_buffered && !pop_number(buffers, &copy.destination)) return NEEDS_PYTHON;
    copy.waits_first = is_managed || (!region && !is_buffered && (waits || nbytes > MOST_AT_ONCE));
    outcome = run(work, submit_transfer, &copy, waits);
    if (!outcome && waits) outcome = wait_for_stream(work->stream);
    if (!outcome && is_buffered) {
        memcpy((void *)(uintptr_t)address, (void *)(uintptr_t)copy.destination, copy.nbytes);
        outcome = append_number(buffers, copy.destination);
    }
    if (outcome && waits && !region && host)
        hold_after_failure(work->stream->timeline, host, nbytes);
    bool has_more =
        (waits && PyDict_Size(shared.backlog)) || (blocks && Py_SIZE(shared.host_failures));
    return outcome || !has_more ? outcome : discard(CALL(shared.after_wait, work->stream));
}

static Outcome check_element(PyObject *host, const View *array) {
    Element element;
    PyObject *dtype = PyObject_GetAttr(host, names.dtype);
    bool is_known = find_element(dtype, &element);
    Py_XDECREF(dtype);
    if (!is_known) return leave_to_python();
    Py_DECREF(element.object);
    return element.object == array->_element ? DONE : NEEDS_PYTHON;
}

static PyObject *copy_with_host(PyObject *self, PyObject **found, bool is_upload) {
    PyObject *host = found[!is_upload], *device = found[is_upload];
    Py_buffer view;
    if (!IS_A(host, ndarray) ||
        PyObject_GetBuffer(host, &view, is_upload ? PyBUF_CONTIG_RO : PyBUF_CONTIG) < 0)
        return none_unless(leave_to_python());
    Work work;
    Rows rows;
    bool pushed = false;
    Outcome outcome = begin_on(&work, self);
    if (!outcome) outcome = add_array(&work, device, is_upload, &rows);
    if (!outcome)
        outcome = view.len == ((View *)device)->_nbytes &&
                          has_shape((View *)device, view.ndim, (const int64_t *)view.shape)
                      ? check_element(host, (View *)device)
                      : NEEDS_PYTHON;
    if (!outcome) outcome = enter_context(work.stream->context, &pushed);
    if (!outcome)
        outcome = transfer(&work, rows, host, (int64_t)(uintptr_t)view.buf, is_upload,
                           found[2] != Py_False);
    leave_context(pushed);
    end_work(&work);
    PyBuffer_Release(&view);
    return none_unless(outcome);
}

TWIN(stream_memcpy_htod) {
    PyObject *found[3];
    return parse_copy(args, count, keywords, found) ? copy_with_host(self, found, true) : USE_BODY;
}

TWIN(stream_memcpy_dtoh) {
    PyObject *found[3];
    return parse_copy(args, count, keywords, found) ? copy_with_host(self, found, false) : USE_BODY;
}

/* The commonest types of `_NAMED` in elements.py, by their bits. */
enum {
    IS_BOOL = 1 << 1,
    IS_INT32 = 1 << 4,
    IS_INT64 = 1 << 5,
    IS_UINT32 = 1 << 8,
    IS_UINT64 = 1 << 9,
    IS_FLOAT32 = 1 << 12,
    IS_FLOAT64 = 1 << 13
};
#define SIMPLE_ITEMS                                                                               \
    (IS_BOOL | IS_INT32 | IS_INT64 | IS_UINT32 | IS_UINT64 | IS_FLOAT32 | IS_FLOAT64)

TWIN(array_item) {
    (void)args;
    const View *array = (View *)self;
    int64_t size, bit = array->_element_bit;
    if (count || keywords || !(bit & SIMPLE_ITEMS) || !array->_allocation ||
        !unpack_numbers(array->_element, 1, 1, &size) || size != array->_nbytes || size > 8 ||
        !array->_allocation->context || !array->_allocation->context->tracking ||
        Py_SIZE(shared.host_failures))
        return USE_BODY;
    union {
        int32_t int32;
        int64_t int64;
        uint64_t unsigned_bits;
        float float32;
        double float64;
    } item = {.int64 = 0};
    Work work;
    Rows rows;
    bool pushed = false;
    ContextRecord *context = (ContextRecord *)NEW(array->_allocation->context);
    begin_work(&work);
    Outcome outcome = current_stream(context, NULL, &work.stream);
    if (!outcome) outcome = add_array(&work, self, false, &rows);
    if (!outcome) outcome = enter_context(context, &pushed);
    if (!outcome) outcome = transfer(&work, rows, NULL, (int64_t)(uintptr_t)&item, false, true);
    leave_context(pushed);
    end_work(&work);
    Py_DECREF(context);
    if (outcome) return none_unless(outcome);
    if (bit == IS_BOOL) return PyBool_FromLong(item.int32);
    if (bit & (IS_FLOAT32 | IS_FLOAT64))
        return PyFloat_FromDouble(size == 4 ? item.float32 : item.float64);
    if (bit & (IS_INT32 | IS_INT64))
        return PyLong_FromLongLong(size == 4 ? item.int32 : item.int64);
    return PyLong_FromUnsignedLongLong(item.unsigned_bits);
}

TWIN(download) {
    (void)self;
    if (keywords || count != 3 || !IS_A(args[0], StreamState)) return USE_BODY;
    PyObject *found[] = {args[1], args[2], NULL};
    return copy_with_host(args[0], found, false);
}
