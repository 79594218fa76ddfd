/* The records that the core reads. plain.py defines the same ones, field for field.
 *
 * N is a number. O is an object of the given type, and M one that may also be None, which is NULL.
 * Python can store nothing else in them, so C reads them unchecked. */
#ifndef CUDRV_RECORDS_H
#define CUDRV_RECORDS_H

#define ANY PyObject, PyBaseObject
#define BYTES PyObject, PyBytes
#define DICT PyObject, PyDict
#define LIST PyObject, PyList
#define SET PyObject, PySet
#define TUPLE PyObject, PyTuple
#define RECORD(name) struct name, name

#define ContextRecord_FIELDS(N, O, M)                                                              \
    N(value) N(id) N(ordinal) N(is_primary) N(may_stay_current) N(tracking) N(has_many_streams)    \
    N(has_printf) N(syncs) N(recycles) N(stages_pageable) N(cached_bytes) N(callbacks_queued)      \
    N(callbacks_done) N(waits) M(handle, ANY) O(streams, DICT) O(spare_events, LIST)               \
    O(spare_timing_events, LIST) O(busy_timelines, SET) O(spare_buffers, LIST)
#define Capture_FIELDS(N, O, M) N(is_forked) N(depth) N(thread) N(is_watched) O(launches, LIST)
#define Timeline_FIELDS(N, O, M)                                                                   \
    N(value) N(epoch) N(stamped) N(done) N(eager) N(is_passed) N(may_be_captured)                  \
    N(callback_epoch) N(held_weight) N(native_stream_users) N(stream_id) O(serial, ANY)            \
    O(context, RECORD(ContextRecord)) M(handle, ANY) M(capture, RECORD(Capture)) O(fences, LIST)   \
    O(spare_events, LIST) O(seen, DICT) O(awaited, DICT) O(holds, DICT) O(cache, DICT)             \
    O(reference, ANY)
#define StreamRecord_FIELDS(N, O, M)                                                               \
    N(value) O(context, RECORD(ContextRecord)) O(timeline, RECORD(Timeline)) M(handle, ANY)        \
    M(per_thread, ANY) M(green, ANY)
#define EventRecord_FIELDS(N, O, M)                                                                \
    N(value) N(flags) N(recorded) N(captured) N(stream) N(epoch) M(serial, ANY)                    \
    O(context, RECORD(ContextRecord))
#define Allocation_FIELDS(N, O, M)                                                                 \
    N(ptr) N(nbytes) N(capacity) N(device_ptr) N(allocated_epoch) N(exported) N(prune_at) N(pitch) \
    N(row_bytes) N(serial) M(context, RECORD(ContextRecord)) M(allocated_on, RECORD(Timeline))     \
    M(kind, ANY) M(owner, ANY) M(alias, RECORD(Allocation)) M(lender, ANY)
#define Borrowed_FIELDS(N, O, M)                                                                   \
    N(ordinal) N(stream) N(is_current) N(is_changed) M(source, ANY) M(owner, ANY)
#define View_FIELDS(N, O, M)                                                                       \
    N(_ptr) N(_nbytes) N(_element_bit) M(_allocation, RECORD(Allocation)) O(_element, TUPLE)       \
    O(_shape, TUPLE) M(_strides, TUPLE)
#define Packed_FIELDS(N, O, M) O(_bytes, BYTES) O(_operands, TUPLE)
#define Config_FIELDS(N, O, M)                                                                     \
    O(_shape, BYTES) O(_attributes, BYTES) M(grid_dim, ANY) M(block_dim, ANY)                      \
    M(shared_mem_bytes, ANY) M(cluster_dim, ANY) M(cooperative, ANY)                               \
    M(programmatic_dependent, ANY) M(priority, ANY) M(access_policy_window, ANY)
#define Kernel_FIELDS(N, O, M)                                                                     \
    N(value) N(shared_allowed) M(module, ANY) O(launched, ANY) O(prepared, SET)
#define Signature_FIELDS(N, O, M)                                                                  \
    N(is_native) N(hidden) N(syncs_grid) N(may_start_early) O(context, RECORD(ContextRecord))      \
    O(kernel, RECORD(Kernel)) O(default_stream, RECORD(StreamRecord)) O(table, BYTES)              \
    O(details, TUPLE) O(variables, TUPLE) M(program, ANY)
#define Builder_FIELDS(N, O, M) O(_signature, RECORD(Signature)) M(_stream, ANY) O(_values, LIST)
#define Node_FIELDS(N, O, M)                                                                       \
    N(value) N(is_unwritten) N(green_context) O(signature, RECORD(Signature))                      \
    O(config, RECORD(Config)) M(timeline, RECORD(Timeline)) O(data, LIST) O(operands, LIST)
#define Executable_FIELDS(N, O, M)                                                                 \
    N(value) N(is_native) O(lock, ANY) O(nodes, LIST) O(operands, DICT) O(borrowed, DICT)          \
    O(unchecked, SET) O(moved, SET) M(branches, ANY) O(launched, ANY) M(handle, ANY)               \
    M(stream, RECORD(StreamRecord))
#define Wrapper_FIELDS(N, O, M) N(_index) M(_state, ANY)

/* Allocation is apart, since it also has its uses. */
#define PLAIN_RECORDS(X)                                                                           \
    X(ContextRecord) X(Capture) X(Timeline) X(StreamRecord) X(EventRecord) X(Borrowed) X(View)     \
    X(Packed) X(Config) X(Kernel) X(Signature) X(Builder) X(Node) X(Executable) X(Wrapper)

#define EXPAND(x) x /* MSVC would pass a type's two halves as one argument. */
#define NUMBER_FIELD(name) int64_t name;
#define TYPED_FIELD(name, c_type, python_type) c_type *name;
#define OBJECT_FIELD(...) EXPAND(TYPED_FIELD(__VA_ARGS__))
#define FIELDS_OF(name) PyObject_HEAD name##_FIELDS(NUMBER_FIELD, OBJECT_FIELD, OBJECT_FIELD)
#define DECLARE_RECORD(name)                                                                       \
    typedef struct name { FIELDS_OF(name) } name;                                                  \
    extern PyTypeObject *name##Type;
PLAIN_RECORDS(DECLARE_RECORD)

typedef struct {
    Timeline *timeline;
    int64_t start, stop, epoch;
    bool writes, merged;
} Use;

#define INLINE_USES 2
typedef struct Allocation {
    FIELDS_OF(Allocation)
    PyObject *weak_references;
    Use *uses;
    Py_ssize_t count, room;
    Use first[INLINE_USES];
} Allocation;
extern PyTypeObject *AllocationType;

int add_records(PyObject *module);
void clear_allocation_fields(PyObject *allocation);

#endif
