/* configure(): learning the Python side's classes and the driver's addresses, once. */
#include "launcher.h"

Setup setup;

static PyObject *lookup(PyObject *known, const char *name) {
    return PyMapping_GetItemString(known, name);
}

static bool find_slot(PyObject *known, const char *type_name, const char *name, PyMemberDef *out) {
    PyObject *type = lookup(known, type_name);
    if (!type) return false;
    PyMemberDef *member =
        PyType_Check(type) ? PyType_GetSlot((PyTypeObject *)type, Py_tp_members) : NULL;
    Py_DECREF(type);
    for (; member && member->name; member++) {
        if (member->type == T_OBJECT_EX && strcmp(member->name, name) == 0) {
            *out = *member;
            out->name = name;
            return true;
        }
    }
    PyErr_Format(PyExc_ImportError,
                 "cudrv's C launcher is out of date: %s has no slot %s. Reinstall cudrv.",
                 type_name, name);
    return false;
}

static bool find_function(PyObject *known, const char *name, void *out) {
    PyObject *number = lookup(known, name);
    if (!number) return false;
    void *address = PyLong_AsVoidPtr(number);
    Py_DECREF(number);
    memcpy(out, &address, sizeof address);
    return !PyErr_Occurred();
}

static bool find_dlpack_bits(PyObject *known) {
    PyObject *bits = lookup(known, "dlpack_bits");
    if (!bits) return false;
    bool fits = PyBytes_Size(bits) == sizeof setup.dlpack_bits;
    if (fits) memcpy(setup.dlpack_bits, PyBytes_AsString(bits), sizeof setup.dlpack_bits);
    else PyErr_SetString(PyExc_ImportError, "cudrv's C launcher is out of date. Reinstall cudrv.");
    Py_DECREF(bits);
    return fits;
}

PyObject *configure(PyObject *module, PyObject *known) {
    (void)module;
    if (setup.configured) Py_RETURN_NONE;
    /* The references are kept for the life of the process. */
#define X(name) if (!(setup.name = lookup(known, #name))) return NULL;
    OBJECTS(X)
#undef X
#define X(type, name) if (!find_slot(known, #type, #name, &setup.type##_##name)) return NULL;
    SLOTS(X)
#undef X
#define X(name, parameters) if (!find_function(known, #name, &setup.name)) return NULL;
    DRIVER_CALLS(X)
#undef X
    if (!find_dlpack_bits(known)) return NULL;
    setup.configured = true;
    Py_RETURN_NONE;
}
