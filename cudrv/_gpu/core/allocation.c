/* An allocation: the table of its uses, and its way into and out of a stream's cache. */
#include "core.h"

#include <structmember.h>

#define MAX_RANGES 16 /* As in plain.py. */
/* As in pool.py. */
#define MAX_CACHED_BYTES (128 << 20)
#define SMALLEST_BLOCK 512
#define LARGEST_STEP (2 << 20)

/* Releasing a timeline can run any code, so that waits until the table is whole again. */
typedef struct {
    Timeline *timelines[2 * MAX_RANGES + 8];
    size_t count;
} Dropped;

static void release_dropped(Dropped *dropped) {
    while (dropped->count) Py_DECREF(dropped->timelines[--dropped->count]);
}

static bool stands_for(const Use *new, const Use *old) {
    if (old->start < new->start || new->stop < old->stop || new->writes < old->writes) return false;
    if (old->timeline == new->timeline) return old->epoch <= new->epoch;
    return new->writes && follows(new->timeline, old->timeline, old->epoch);
}

/* Drop the uses that have finished, and those that `new` stands for. To keep one is harmless. */
static void drop_uses(Allocation *self, const Use *new, Dropped *dropped) {
    Py_ssize_t kept = 0;
    for (Py_ssize_t i = 0; i < self->count; i++) {
        Use *use = self->uses + i;
        bool has_room = dropped->count + 1 < sizeof dropped->timelines / sizeof(Timeline *);
        if (has_room && (use->epoch <= use->timeline->done || (new && stands_for(new, use))))
            dropped->timelines[dropped->count++] = use->timeline;
        else self->uses[kept++] = *use;
    }
    self->count = kept;
}

static void merge(Use *into, const Use *other) {
    if (other->start < into->start) into->start = other->start;
    if (other->stop > into->stop) into->stop = other->stop;
    if (other->epoch > into->epoch) into->epoch = other->epoch;
    into->merged = true;
}

static Outcome add_use(Allocation *self, Use new, Dropped *dropped) {
    Use *oldest[3] = {NULL}, *end = self->uses + self->count;
    int alike = 0;
    for (Use *use = self->uses; use < end; use++) {
        if (use->timeline != new.timeline || use->writes != new.writes) continue;
        if (use->epoch == new.epoch && use->start <= new.stop && new.start <= use->stop) {
            merge(use, &new);
            return DONE;
        }
        if (alike++ < 3) oldest[alike - 1] = use;
    }
    if (alike >= MAX_RANGES) {
        merge(oldest[1], oldest[2]);
        dropped->timelines[dropped->count++] = new.timeline;
        memmove(oldest[2], oldest[2] + 1, (size_t)(end - oldest[2] - 1) * sizeof(Use));
        self->count--;
    }
    if (self->count == self->room) {
        Use *larger = PyMem_Malloc(2 * (size_t)self->room * sizeof(Use));
        if (!larger) return discard(PyErr_NoMemory());
        memcpy(larger, self->uses, (size_t)self->count * sizeof(Use));
        if (self->uses != self->first) PyMem_Free(self->uses);
        self->uses = larger;
        self->room *= 2;
    }
    Py_INCREF((PyObject *)new.timeline);
    self->uses[self->count++] = new;
    return DONE;
}

static Outcome add_new_use(Allocation *self, Use new) {
    Dropped dropped;
    dropped.count = 0;
    drop_uses(self, &new, &dropped);
    Outcome outcome = add_use(self, new, &dropped);
    release_dropped(&dropped);
    return outcome;
}

/* plain.Allocation.stamp */
static inline Outcome stamp_use(Allocation *self, Timeline *timeline, int64_t start, int64_t stop,
                                bool writes, int64_t epoch) {
    for (const Use *use = self->uses; use < self->uses + self->count; use++)
        if (use->timeline == timeline && use->epoch >= epoch && use->start <= start &&
            stop <= use->stop && use->writes >= writes)
            return DONE;
    return add_new_use(self, (Use){timeline, start, stop, epoch, writes, false});
}

static PyObject *stamp_method(PyObject *self, PyObject *args) {
    Timeline *timeline;
    long long start, stop, epoch;
    int writes;
    if (!PyArg_ParseTuple(args, "O!LLpL", TimelineType, &timeline, &start, &stop, &writes, &epoch))
        return NULL;
    Outcome outcome;
    LOCK;
    outcome = stamp_use((Allocation *)self, timeline, start, stop, writes, epoch);
    UNLOCK;
    return none_unless(outcome);
}

static PyObject *forget_finished(PyObject *self, PyObject *unused) {
    (void)unused;
    for (bool has_dropped = true; has_dropped;) {
        Dropped dropped;
        dropped.count = 0;
        LOCK;
        drop_uses((Allocation *)self, NULL, &dropped);
        UNLOCK;
        has_dropped = dropped.count;
        release_dropped(&dropped);
    }
    return NEW(Py_None);
}

/* plain.Use */
static PyStructSequence_Field use_fields[] = {{"timeline", NULL},
                                              {"start", NULL},
                                              {"stop", NULL},
                                              {"epoch", NULL},
                                              {"writes", NULL},
                                              {"merged", NULL},
                                              {0}};
PyStructSequence_Desc use_description = {"cudrv._gpu.core._core.Use", NULL, use_fields, 6};
PyTypeObject *UseType;

/* Making a tuple can collect garbage and so change the table, which is therefore copied first. */
static PyObject *get_uses(PyObject *object, void *unused) {
    (void)unused;
    Allocation *self = (Allocation *)object;
    Use *uses;
    Py_ssize_t count;
    LOCK;
    count = self->count;
    uses = PyMem_Malloc((size_t)count * sizeof(Use) + 1);
    for (Py_ssize_t i = 0; uses && i < count; i++)
        Py_INCREF((PyObject *)(uses[i] = self->uses[i]).timeline);
    UNLOCK;
    if (!uses) return PyErr_NoMemory();
    PyObject *list = PyList_New(0);
    for (Use *use = uses; use < uses + count; use++) {
        PyObject *item = PyObject_CallFunction((PyObject *)UseType, "((NLLLii))", use->timeline,
                                               (long long)use->start, (long long)use->stop,
                                               (long long)use->epoch, use->writes, use->merged);
        if (list && (!item || PyList_Append(list, item) < 0)) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    PyMem_Free(uses);
    return list;
}

static Allocation *new_allocation(ContextRecord *context, int64_t ptr, int64_t nbytes,
                                  PyObject *kind) {
    Allocation *self = (Allocation *)PyType_GenericAlloc(AllocationType, 0);
    if (!self) return NULL;
    self->context = (ContextRecord *)Py_XNewRef((PyObject *)context);
    self->ptr = ptr;
    self->nbytes = nbytes;
    self->kind = NEW(kind);
    static int64_t last_serial;
    self->serial = ++last_serial;
    self->prune_at = 64;
    self->uses = self->first;
    self->room = INLINE_USES;
    return self;
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)type, (void)keywords;
    PyObject *context, *kind, *owner;
    long long ptr, nbytes;
    if (!PyArg_ParseTuple(args, "OLLUO", &context, &ptr, &nbytes, &kind, &owner)) return NULL;
    Allocation *self = new_allocation(
        is_record(context, ContextRecordType) ? (ContextRecord *)context : NULL, ptr, nbytes, kind);
    if (self && owner != Py_None) self->owner = NEW(owner);
    return (PyObject *)self;
}

/* pool.block_size */
static int64_t block_size(int64_t nbytes) {
    if (nbytes <= SMALLEST_BLOCK) return SMALLEST_BLOCK;
    int64_t step = SMALLEST_BLOCK / 8;
    while (step < LARGEST_STEP && 16 * step < nbytes) step *= 2;
    return (nbytes + step - 1) / step * step;
}

/* pool.allocate */
Allocation *allocate(StreamRecord *stream, int64_t nbytes) {
    static PyObject *kind;
    if (!kind && !(kind = PyUnicode_InternFromString("pool"))) return NULL;
    ContextRecord *context = stream->context;
    Timeline *timeline = stream->timeline;
    int64_t ptr, capacity = block_size(nbytes);
    if (watch_library_captures(NULL, context)) return NULL;
    bool may_reuse = nbytes && context->tracking && !timeline->capture;
    PyObject *blocks = may_reuse ? dict_item_at(timeline->cache, capacity) : NULL;
    bool has_one = blocks && pop_number(blocks, &ptr);
    Py_XDECREF(blocks);
    if (!has_one)
        return (Allocation *)PyObject_CallFunction(shared.allocate, "OL", stream,
                                                   (long long)nbytes);
    context->cached_bytes -= capacity;
    Allocation *self = new_allocation(context, ptr, nbytes, kind);
    if (!self) return NULL;
    self->capacity = capacity;
    self->allocated_on = (Timeline *)NEW(timeline);
    self->allocated_epoch = timeline->epoch;
    self->first[self->count++] =
        (Use){(Timeline *)NEW(timeline), ptr, ptr + nbytes, self->allocated_epoch, true, false};
    if (note_work(timeline, self->allocated_epoch)) Py_CLEAR(self);
    return self;
}

/* pool._cache. Python makes the list for a size that is new. */
static bool cache_block(Allocation *self) {
    ContextRecord *context = self->context;
    Timeline *allocated_on = self->allocated_on;
    if (!self->capacity || self->exported || !allocated_on || allocated_on->eager ||
        allocated_on->capture)
        return false;
    if (!context->recycles || !context->tracking || context->cached_bytes >= MAX_CACHED_BYTES)
        return false;
    for (Py_ssize_t i = 0; i < self->count; i++)
        if (!follows(allocated_on, self->uses[i].timeline, self->uses[i].epoch)) return false;
    PyObject *blocks = dict_item_at(allocated_on->cache, self->capacity);
    bool is_cached = blocks && !append_number(blocks, self->ptr);
    Py_XDECREF(blocks);
    if (is_cached) context->cached_bytes += self->capacity;
    else PyErr_Clear();
    return is_cached;
}

static void release(Allocation *self) {
    PyObject *hook = shared.release_allocation;
    if (!self->context || !hook || hook == Py_None || cache_block(self)) return;
    bool is_unused = !self->exported;
    for (Py_ssize_t i = 0; i < self->count; i++)
        is_unused &= self->uses[i].epoch <= self->uses[i].timeline->done;
    if (is_unused && !self->capacity) return; /* Its owner may go at once. */
    PyObject *args =
        Py_BuildValue("OLLLOLON", self->context, (long long)self->ptr, (long long)self->nbytes,
                      (long long)self->capacity, OR_NONE(self->owner), (long long)self->exported,
                      OR_NONE(self->allocated_on), get_uses((PyObject *)self, NULL));
    /* If it is interrupted, the memory may still be in use, so its owner is never let go. */
    if (!args || discard(PyObject_Call(hook, args, NULL))) PyErr_WriteUnraisable(hook);
    else Py_DECREF(args);
}

static void dealloc(PyObject *object) {
    Allocation *self = (Allocation *)object;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    LOCK;
    release(self);
    UNLOCK;
    while (self->count) Py_DECREF(self->uses[--self->count].timeline);
    if (self->uses != self->first) PyMem_Free(self->uses);
    clear_allocation_fields(object);
    PyErr_Restore(type, value, traceback);
    PyObject_Free(object);
    Py_DECREF(AllocationType);
}

static PyMethodDef methods[] = {
    {"stamp", stamp_method, METH_VARARGS, NULL},
    {"forget_finished", forget_finished, METH_NOARGS, NULL},
    {0},
};
static PyMemberDef weak_references = {"__weaklistoffset__", T_PYSSIZET,
                                      offsetof(Allocation, weak_references), READONLY, NULL};
static PyGetSetDef uses = {"uses", get_uses, NULL, NULL, NULL};
static PyType_Slot slots[] = {
    {Py_tp_new, construct},
    {Py_tp_dealloc, dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, &weak_references},
    {Py_tp_getset, &uses},
    {Py_bf_getbuffer, get_host_buffer},
    {0},
};
PyType_Spec allocation_spec = {"cudrv._gpu.core._core.Allocation", sizeof(Allocation), 0,
                               Py_TPFLAGS_DEFAULT, slots};
