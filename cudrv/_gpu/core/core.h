/* The C core: the usual case of each everyday call, on records that it owns.
 *
 * Every rule here has its reference in Python, which is named beside it. Where C cannot do one
 * argument or one step, it calls that Python and carries on. It writes no error message. */
#ifndef CUDRV_CORE_H
#define CUDRV_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "records.h"

#define ABI 9 /* As in __init__.py. */

typedef enum { FAILED = -1, DONE, NEEDS_PYTHON } Outcome;

/* What Python gives through `share`. Nothing here is ever released, so it may be borrowed. */
#define SHARED(X)                                                                                  \
    X(ContextState) X(DeviceArray) X(Event) X(EventState) X(Executable) X(Function) X(Graph)       \
    X(GraphKernel) X(LaunchBuilder) X(LaunchConfig) X(Node) X(Signature) X(Stream) X(StreamState)  \
    X(Strided) X(TensorMap) X(after_wait) X(allocate) X(array_readers) X(backlog)                  \
    X(bounds_checkers) X(check_usable) X(collect) X(dlpack_bits) X(dlpack_codes) X(driver_error)   \
    X(element_rules) X(elements) X(existing_stream) X(fatal) X(host_failures) X(host_regions)      \
    X(is_checking_bounds) X(main_thread) X(map_devices) X(map_elements) X(modules) X(ndarray)      \
    X(no_change) X(order) X(prepare) X(prototypes) X(recent_launches) X(refusal)                   \
    X(release_allocation) X(resolve_stream) X(stamp) X(stream_attributes) X(host_function_threads) \
    X(Tensor) X(current_task) X(increment_versions) X(keep_for_graph) X(tensor_layout)             \
    X(holds_its_values) X(library_stream) X(open_blocks) X(stream_getters) X(watched) X(watchers)  \
    X(wait_after_launch) X(written) X(parent_extent) X(is_sanitized) X(Context) X(spare_block)     \
    X(open_captures) X(check_captures) X(check_green) X(watch_library_captures)

/* The names of attributes, keys and parameters. */
#define NAMES(X)                                                                                   \
    X(asyncio) X(cupy) X(device_index) X(__cuda_stream__) X(__dlpack__) X(_c_contiguous)           \
    X(acquire) X(array) X(bind) X(block_dim) X(block_size) X(blocking) X(collect) X(config)        \
    X(copy) X(data) X(device_id) X(dl_device) X(dst) X(dtype) X(event) X(freeze) X(function)       \
    X(grid_dim) X(index) X(is_ready) X(max_version) X(n) X(new_event) X(ptr) X(release) X(rules)   \
    X(shape) X(shared_mem_bytes) X(size) X(src) X(stream) X(timing) X(torch) X(value) X(wait)      \
    X(_box) X(_described) X(box) X(cluster_dim) X(cooperative) X(l2_promotion) X(priority)         \
    X(programmatic_dependent) X(swizzle) X(is_reusable) X(pinned) X(address) X(check_branches)     \
    X(_state) X(_initialized)

#define AS_OBJECT_FIELD(name) PyObject *name;
extern struct Shared { SHARED(AS_OBJECT_FIELD) } shared;
extern struct Names { NAMES(AS_OBJECT_FIELD) } names;

/* A twin stands in for a Python function, and returns USE_BODY, having done nothing, to run it. */
#define USE_BODY Py_NotImplemented
#define TWIN(name)                                                                                 \
    PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
#define TWINS(X)                                                                                   \
    X("run", run_twin, NULL)                                                                       \
    X("call_in", call_in, NULL)                                                                    \
    X("call_relaxed_in", call_relaxed_in, NULL)                                                    \
    X("run_release", run_release, NULL)                                                            \
    X("current_stream", current_stream_twin, NULL)                                                 \
    X("side_streams", side_streams, NULL)                                                          \
    X("download", download, NULL)                                                                  \
    X("ContextState.current", context_current, &ContextRecordType)                                 \
    X("Context.alloc_pinned", context_alloc_pinned, &WrapperType)                                  \
    X("DeviceArray.item", array_item, &ViewType)                                                   \
    X("DeviceArray._view", array_view, &ViewType)                                                  \
    X("DeviceArray._lend", array_lend, &ViewType)                                                  \
    X("DeviceArray.__dlpack__", array_dlpack, &ViewType)                                           \
    X("LaunchConfig.__init__", config_init, &ConfigType)                                           \
    X("LaunchConfig.for_num_elems", config_for_num_elems, &ConfigType)                             \
    X("Function.launch", function_launch, &WrapperType)                                            \
    X("Function.launch_builder", function_launch_builder, &WrapperType)                            \
    X("Stream.launch_builder", stream_launch_builder, &WrapperType)                                \
    X("LaunchBuilder.arg", builder_arg, &BuilderType)                                              \
    X("LaunchBuilder.args", builder_args, &BuilderType)                                            \
    X("LaunchBuilder.set_arg", builder_set_arg, &BuilderType)                                      \
    X("LaunchBuilder.launch", builder_launch, &BuilderType)                                        \
    X("TensorMap.__init__", tensor_map_init, &PackedType)                                          \
    X("Graph.launch", graph_launch, &WrapperType)                                                  \
    X("GraphKernel.set_arg", graph_set_arg, &WrapperType)                                          \
    X("DeviceArray.__getitem__", array_getitem, &ViewType)                                         \
    X("Stream.alloc", stream_alloc, &WrapperType)                                                  \
    X("Stream.alloc_zeros", stream_alloc_zeros, &WrapperType)                                      \
    X("Stream.memset_zeros", stream_memset_zeros, &WrapperType)                                    \
    X("Stream.fill", stream_fill, &WrapperType)                                                    \
    X("Stream.memcpy_htod", stream_memcpy_htod, &WrapperType)                                      \
    X("Stream.memcpy_dtoh", stream_memcpy_dtoh, &WrapperType)                                      \
    X("Stream.memcpy_dtod", stream_memcpy_dtod, &WrapperType)                                      \
    X("Stream.synchronize", stream_synchronize, &WrapperType)                                      \
    X("Stream.is_complete", stream_is_complete, &WrapperType)                                      \
    X("Stream.record_event", stream_record_event, &WrapperType)                                    \
    X("Stream.using", stream_using, &WrapperType)                                                  \
    X("Stream.wait", stream_wait, &WrapperType)                                                    \
    X("Event.record", event_record, &WrapperType)
#define DECLARE_TWIN(label, name, base) TWIN(name);
TWINS(DECLARE_TWIN)

/* Without the GIL, one critical section does its job: it too is given up while a thread blocks. */
#ifdef Py_GIL_DISABLED
extern PyObject *core_lock;
#define LOCK Py_BEGIN_CRITICAL_SECTION(core_lock)
#define UNLOCK Py_END_CRITICAL_SECTION()
#else
#define LOCK {
#define UNLOCK }
#endif

/* Python 3.12's Py_RETURN_NONE takes no reference, which a wheel that also runs on 3.11 needs. */
#define NEW(object) Py_NewRef((PyObject *)(object))
#define OR_NONE(object) ((object) ? (PyObject *)(object) : Py_None)
#define IS_A(object, name) ((PyObject *)Py_TYPE((PyObject *)(object)) == shared.name)
#define CALL(function, ...) PyObject_CallFunctionObjArgs(function, __VA_ARGS__, NULL)
#define CALL_METHOD(object, ...) PyObject_CallMethodObjArgs((PyObject *)(object), __VA_ARGS__, NULL)

static inline PyObject *none_unless(Outcome outcome) {
    return outcome == DONE ? NEW(Py_None) : outcome == FAILED ? NULL : USE_BODY;
}

/* The outcome of a call whose result is of no use. */
static inline Outcome discard(PyObject *result) {
    Py_XDECREF(result);
    return result ? DONE : FAILED;
}

static inline bool is_record(PyObject *object, PyTypeObject *type) {
    return object && PyObject_TypeCheck(object, type);
}

/* It is nearly always of the one Python class, which is faster to test for. */
static inline bool is_signature(PyObject *object) {
    return object && (IS_A(object, Signature) || is_record(object, SignatureType));
}

/* The first test of ContextState.current. */
static inline bool is_current_context(int64_t id) {
    int64_t current;
    if (shared.is_sanitized == Py_True && (driver.cuCtxGetCurrent(&current) || !current))
        return false;
    return !driver.cuCtxGetId(0, &current) && current == id;
}

/* objects.c. The lookups return a new reference, or NULL with no exception. */
PyObject *dict_item(PyObject *dict, PyObject *key);
PyObject *dict_item_at(PyObject *dict, int64_t key);
PyObject *list_item(PyObject *list, Py_ssize_t index);
bool pop_number(PyObject *list, int64_t *number);
PyObject *pop_item(PyObject *list, Py_ssize_t index);
PyObject *number_pair(int64_t first, int64_t second);
Outcome append_number(PyObject *list, int64_t number);
bool as_number(PyObject *object, int64_t *number);
bool number_attribute(PyObject *object, PyObject *name, int64_t *number);
bool unpack_numbers(PyObject *tuple, Py_ssize_t first, Py_ssize_t count, int64_t *numbers);
Outcome leave_to_python(void);
bool parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords, int required, int total,
           PyObject *const *parameters, PyObject **found);
PyObject *new_wrapper(PyObject *type, PyObject *state);

/* An element type, as far as C needs it. */
typedef struct {
    PyObject *object;
    int64_t size, bit;
} Element;
bool find_element(PyObject *dtype, Element *element);

/* streams.c */
Outcome raise_driver_error(int code, const char *call);
Outcome check_usable(void);
Outcome enter_context(ContextRecord *context, bool *pushed);
void leave_context(bool pushed);
Outcome is_capturing(int64_t stream, bool *capturing);
StreamRecord *own_stream(PyObject *stream);
StreamRecord *existing_stream(ContextRecord *context, int64_t handle, bool is_trusted);
Outcome choose_stream(ContextRecord *context, PyObject *stream, StreamRecord **chosen);
Outcome wait_for_stream(StreamRecord *stream);

/* open_blocks.c. The owner is a task or a thread. The entry is NULL unless the block is open. */
typedef struct {
    PyObject *owner, *entry;
} OpenBlock;
PyObject *this_thread(void);
Outcome open_block(OpenBlock *block, StreamRecord *stream);
void close_block(OpenBlock *block);
Outcome innermost_stream(ContextRecord *context, StreamRecord **found);

/* libraries.c */
#define NO_STREAM (-1)
#define UNKNOWN_STREAM (-2) /* As in ordering.py. */
enum { TORCH, CUPY, LIBRARIES };
struct Work;
Outcome stream_of_library(struct Work *work, ContextRecord *context, int library, int64_t *handle);
Outcome library_streams(struct Work *work, ContextRecord *context, int64_t handles[LIBRARIES]);
Outcome is_side_stream_capturing(struct Work *work, ContextRecord *context, bool *capturing);
Outcome watch_library_captures(struct Work *work, ContextRecord *context);
Outcome implicit_stream(struct Work *work, ContextRecord *context, StreamRecord **found);
Outcome current_stream(ContextRecord *context, PyObject *named, StreamRecord **found);

/* timelines.c */
bool follows(Timeline *timeline, Timeline *other, int64_t epoch);
Outcome note_wait(Timeline *timeline, PyObject *serial, int64_t epoch);
Outcome note_work(Timeline *timeline, int64_t epoch);
Outcome fence(Timeline *timeline, int64_t *epoch);
Outcome wait_for(Timeline *timeline, Timeline *other, int64_t epoch);
Outcome hold(Timeline *timeline, PyObject *thing, int64_t epoch, int64_t nbytes);

/* arrays.c. The shape and the byte strides of one of our arrays. */
#define MOST_AXES 8
typedef struct {
    Py_ssize_t ndim;
    int64_t size, shape[MOST_AXES], strides[MOST_AXES];
} Layout;
bool read_layout(const View *array, Layout *layout);
int64_t span_bytes(const Layout *layout);

/* using.c */
extern PyType_Spec block_spec;
extern PyTypeObject *BlockType;

/* allocation.c */
extern PyStructSequence_Desc use_description;
extern PyTypeObject *UseType;
extern PyType_Spec allocation_spec;
static inline Outcome stamp_use(Allocation *self, Timeline *timeline, int64_t start, int64_t stop,
                                bool writes, int64_t epoch);
Allocation *allocate(StreamRecord *stream, int64_t nbytes);

/* pinned.c */
Allocation *find_region(int64_t address, int64_t nbytes, bool *overlaps);
int get_host_buffer(PyObject *allocation, Py_buffer *view, int flags);

/* operands.c. An operand is one of our allocations, or else has the fields of a Borrowed. */
typedef struct {
    Allocation *allocation;
    PyObject *source, *owner;
    int64_t start, stop, ordinal, stream;
    Py_ssize_t argument;
    bool writes, is_current, is_changed;
} Operand;

#define INLINE_OPERANDS 16
typedef struct Work {
    StreamRecord *stream;
    Operand *operands;
    Py_ssize_t count, room, argument;
    StreamRecord *joined[LIBRARIES]; /* The libraries' streams that C made this one wait for, */
    PyObject *joined_list;           /* or those that Python did. */
    int64_t libraries[LIBRARIES];    /* Their current streams, once they have been asked. */
    const void *table;               /* The exchange table that last named its stream, */
    int64_t table_stream;            /* and that stream. */
    bool is_uncaptured; /* The driver has said so. */
    bool has_changed; /* An operand may be `is_changed`. */
    Operand first[INLINE_OPERANDS];
} Work;
#define EACH_OPERAND(work)                                                                         \
    Operand *each = work->operands;                                                                \
    each < work->operands + work->count;                                                           \
    each++
typedef Outcome (*Submit)(Work *work, void *details);

void begin_work(Work *work);
void end_work(Work *work);
void drop_operands(Work *work, Py_ssize_t from);
static inline Outcome add_allocation(Work *work, Allocation *allocation, int64_t start,
                                     int64_t stop, bool writes);
Outcome add_borrowed(Work *work, Operand operand);
Outcome add_operand(Work *work, PyObject *operand);
PyObject *operand_tuple(Work *work, Py_ssize_t from, Py_ssize_t to);
void forget_order(Work *work);
Outcome add_watched(Work *work);
Outcome increment_versions(Work *work);

/* ordering.c */
Outcome would_be_captured(Work *work, bool *capturing);
Outcome is_in_foreign_capture(Work *work, bool *capturing);
bool is_in_capture_block(const Capture *but);
static inline Outcome check_captures(Work *work);
Outcome order(Work *work);
Outcome lend(Work *work);
Outcome submit_in_python(Work *work, void *function);
Outcome run(Work *work, Submit submit, void *details, bool is_launch);

/* arguments.c. This mirrors `Rule.native`. */
typedef struct {
    int64_t low;
    uint64_t high;
    uint32_t size, elements, alignment;
    uint8_t kind, writes, surely_writes, is_polled, multiple_mask;
} Rule;
#define ROOM_FOR(rule) (((size_t)(rule)->size + 15) & ~(size_t)7)

Outcome add_refreshed(Work *work, ContextRecord *context, const Rule *rule, PyObject *operand);
static inline Outcome learn_rules(Signature *signature);
const Rule *signature_rules(Signature *signature, Py_ssize_t *count);
static inline Outcome bind_natively(Work *work, Signature *signature, const Rule *rule,
                                    Py_ssize_t index, PyObject *value, char *out);
static inline Outcome bind_argument(Work *work, Signature *signature, const Rule *rule,
                                    Py_ssize_t index, PyObject *value, char *out);

/* readers.c. It describes an array that is not ours, for work in `context`. */
typedef struct {
    Operand operand;
    int64_t device_ptr, bit;
    const int64_t *strides; /* In elements, for each of `axes`. It is NULL if they are dense. */
    int axes;
    bool is_read_only, is_tensor;
    PyObject *kept; /* The operand's allocation or owner, if it is new. The caller releases it. */
} Array;
Outcome read_array(Work *work, ContextRecord *context, PyObject *value, bool may_be_strided,
                   Array *array);

/* lengths.c */
static inline Outcome check_lengths(Work *work, Signature *signature, const Shape *shape,
                                    void *const *parameters, Py_ssize_t count);

/* launch.c */
PyObject *launch(Signature *signature, PyObject *config, PyObject *const *args, Py_ssize_t count,
                 PyObject *stream);
Outcome note_launch(PyObject *launched, Timeline *timeline, int how);

/* staging.c */
PyObject *copy_staged(PyObject *module, PyObject *args);

#endif
