/* The list of pinned regions, and arrays in blocks that were kept. See host_regions.py. */
#include "core.h"

/* host_regions.find_region, if it has all of these bytes, and host_regions.overlaps_region. */
Allocation *find_region(int64_t address, int64_t nbytes, bool *overlaps) {
    *overlaps = false;
    Py_ssize_t low = 0, high = Py_SIZE(shared.host_regions);
    while (low < high) {
        Py_ssize_t middle = low + (high - low) / 2;
        int64_t bounds[2] = {0};
        PyObject *entry = list_item(shared.host_regions, middle), *region = NULL;
        if (!unpack_numbers(entry, 0, 2, bounds)) high = low;
        else if (address + nbytes <= bounds[0]) high = middle;
        else if (address >= bounds[1]) low = middle + 1;
        else {
            high = low;
            *overlaps = true;
            if (bounds[0] <= address && address + nbytes <= bounds[1])
                region = PyObject_CallNoArgs(PyTuple_GetItem(entry, 2));
        }
        Py_XDECREF(entry);
        if (is_record(region, AllocationType)) return (Allocation *)region;
        Py_XDECREF(region);
    }
    return NULL;
}

/* The index of the first region that starts at or after `address`. */
static Py_ssize_t place_of_region(int64_t address) {
    Py_ssize_t low = 0, high = Py_SIZE(shared.host_regions);
    while (low < high) {
        Py_ssize_t middle = low + (high - low) / 2;
        int64_t start = 0;
        unpack_numbers(PyList_GetItem(shared.host_regions, middle), 0, 1, &start);
        if (start < address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static PyObject *forget_region(PyObject *start, PyObject *dead) {
    PyObject *regions = shared.host_regions;
    for (Py_ssize_t i = place_of_region(PyLong_AsLongLong(start)); i < Py_SIZE(regions); i++)
        if (PyTuple_GetItem(PyList_GetItem(regions, i), 2) == dead)
            return PyList_SetSlice(regions, i, i + 1, NULL) < 0 ? NULL : NEW(Py_None);
    return NEW(Py_None);
}

/* host_regions.add_region, for memory that the driver allocated. */
static Outcome add_region(Allocation *region, PyObject *start) {
    static PyMethodDef method = {"forget", forget_region, METH_O, NULL};
    PyObject *stop = PyLong_FromLongLong(region->ptr + region->nbytes);
    PyObject *forget = stop ? PyCFunction_NewEx(&method, start, NULL) : NULL;
    PyObject *reference = forget ? PyWeakref_NewRef((PyObject *)region, forget) : NULL;
    PyObject *entry = reference ? PyTuple_Pack(3, start, stop, reference) : NULL;
    region->device_ptr = region->ptr;
    int status =
        entry ? PyList_Insert(shared.host_regions, place_of_region(region->ptr), entry) : -1;
    Py_XDECREF(stop);
    Py_XDECREF(forget);
    Py_XDECREF(reference);
    Py_XDECREF(entry);
    return status < 0 ? FAILED : DONE;
}

/* A pinned allocation is a buffer, so that it can be the base of a NumPy array. */
int get_host_buffer(PyObject *allocation, Py_buffer *view, int flags) {
    const Allocation *self = (Allocation *)allocation;
    Py_ssize_t nbytes = self->kind == names.pinned ? (Py_ssize_t)self->nbytes : 0;
    return PyBuffer_FillInfo(view, allocation, (void *)(uintptr_t)self->ptr, nbytes, 0, flags);
}

static PyObject *array_in_spare_block(ContextRecord *context, PyObject *shape, PyObject *dtype,
                                      int64_t nbytes) {
    if (watch_library_captures(NULL, context)) return NULL;
    PyObject *capacity = PyLong_FromLongLong(block_size(nbytes));
    PyObject *size = capacity ? PyTuple_Pack(2, names.pinned, capacity) : NULL;
    PyObject *block = size ? CALL(shared.spare_block, context, size) : NULL;
    Py_XDECREF(capacity);
    Py_XDECREF(size);
    if (!block || block == Py_None) return discard(block) ? NULL : USE_BODY;
    PyObject *start = PyObject_GetAttr(block, names.address), *array = NULL;
    Allocation *region =
        start ? new_allocation(context, PyLong_AsLongLong(start), nbytes, names.pinned) : NULL;
    if (region) region->owner = NEW(block);
    if (region && !add_region(region, start)) array = CALL(shared.ndarray, shape, dtype, region);
    Py_XDECREF((PyObject *)region);
    Py_XDECREF(start);
    Py_DECREF(block);
    return array;
}

/* pinned.pinned_array */
TWIN(context_alloc_pinned) {
#ifdef Py_GIL_DISABLED /* Python changes the list of regions without the core's lock. */
    return USE_BODY;
#endif
    PyObject *parameters[] = {names.shape, names.dtype}, *found[2], *array = USE_BODY;
    Element element;
    if (check_usable()) return NULL;
    if (!parse(args, count, keywords, 2, 2, parameters, found) || !find_element(found[1], &element))
        return USE_BODY;
    ContextRecord *context = (ContextRecord *)Py_XNewRef(((Wrapper *)self)->_state);
    PyObject *dtype = PyTuple_GetItem(element.object, 3);
    int64_t nbytes = element.size;
    if (is_record((PyObject *)context, ContextRecordType) && context->recycles &&
        dtype != Py_None && count_bytes(found[0], &nbytes) && is_current_context(context->id))
        array = array_in_spare_block(context, found[0], dtype, nbytes);
    Py_XDECREF((PyObject *)context);
    Py_DECREF(element.object);
    return array;
}
