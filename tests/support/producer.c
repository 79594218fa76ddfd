/* The C side of a DLPack producer: an exchange table, and capsules whose deleters are counted. */
#include <stdint.h>
#include <string.h>

/* From Python's stable ABI, declared here so that its headers are not needed. */
void *PyObject_GetAttrString(void *, const char *), *PyLong_AsVoidPtr(void *);
void *PyCapsule_New(void *, const char *, void (*)(void *));
void Py_DecRef(void *);
int PyCapsule_IsValid(void *, const char *);

enum { TENSOR_BYTES = 48 };

void *current_stream;
long deletions;

static int borrow(void *object, void *out) {
    void *address = PyObject_GetAttrString(object, "tensor_address");
    if (!address) return -1;
    memcpy(out, PyLong_AsVoidPtr(address), TENSOR_BYTES);
    Py_DecRef(address);
    return 0;
}

static int work_stream(int32_t device_type, int32_t device_id, void **out) {
    *out = current_stream;
    return 0;
}

typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export, *import, *borrow, *work_stream;
} Table;

static Table table = {1, 3, .borrow = borrow, .work_stream = work_stream};
static Table next_major = {2, 0, &table};

void *table_capsule(int newer) {
    return PyCapsule_New(newer ? &next_major : &table, "dlpack_exchange_api", NULL);
}

static void destroy(void *capsule) {
    deletions += PyCapsule_IsValid(capsule, "dltensor");
    deletions += PyCapsule_IsValid(capsule, "dltensor_versioned");
}

void *tensor_capsule(void *managed, int versioned) {
    return PyCapsule_New(managed, versioned ? "dltensor_versioned" : "dltensor", destroy);
}
