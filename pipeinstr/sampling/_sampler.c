/* The native sampler: a thread that copies every Python thread's stack about once a millisecond.
 *
 * That thread never takes the GIL, calls Python or follows a pointer of the program's, so it sees any instruction and
 * is safe even while the interpreter shuts down. It sums its samples itself, and gives the sums as JSON.
 * Layouts come from the headers of the Python that this is built for. Where they are not known, the module is empty.
 */
#define PY_SSIZE_T_CLEAN
#include <patchlevel.h>
#if defined(__linux__) && defined(__LP64__) && PY_VERSION_HEX < 0x030f0000
#define Py_BUILD_CORE_MODULE
#endif
#include <Python.h>

#if defined(Py_BUILD_CORE_MODULE) && PY_LITTLE_ENDIAN && !defined(Py_GIL_DISABLED) && !defined(Py_TRACE_REFS)
#define HAS_SAMPLER

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

/* Python does not export its tables of opcodes, so we have its headers define copies under names of our own. */
#define NEED_OPCODE_TABLES
#define NEED_OPCODE_METADATA
#define _PyOpcode_Caches pipeinstr_opcode_caches
#define _PyOpcode_Deopt pipeinstr_base_opcodes
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <opcode.h>
#if PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#endif
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#endif
#if PY_VERSION_HEX >= 0x030d0000
#include <internal/pycore_opcode_metadata.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_opcode.h>
#endif

#include "_sampler_memory.h"
#include "_sampler_tables.h"
#include "_sampler_tally.h"
#include "_sampler_history.h"
#include "_sampler_code.h"
#include "_sampler_stack.h"
#include "_sampler_await.h"
#include "_sampler_threads.h"
#include "_sampler_loop.h"

/* The rest runs under the GIL, which it never releases, so these calls cannot overlap. */

typedef struct {
    PyObject_HEAD
    State *state;
    pid_t process;
    bool is_running;
} Sampler;

typedef struct {
    PyObject_HEAD
    Sampler *sampler;
    Lane *lane;
} LaneObject;

static PyTypeObject LaneType;

/* A forked child has no sampling thread, and may have copied the lock while it was held. */
static bool is_inherited(Sampler *self) { return self->process != getpid(); }

/* The state, locked until `give_back`. NULL in a forked child. */
static State *borrow(Sampler *self) {
    if (is_inherited(self)) return NULL;
    pthread_mutex_lock(&self->state->lock);
    return self->state;
}

static PyObject *give_back(State *state) {
    if (state) pthread_mutex_unlock(&state->lock);
    Py_RETURN_NONE;
}

/* A layout may change in any release of Python, so a copy of our own stack must show the line that called us. */
static bool sees_its_caller(State *state) {
    PyThreadState copy;
    Address innermost;
    StackCopy stack;
    PyFrameObject *caller = PyEval_GetFrame();
    return caller && find_native_id_offset(&state->threads) && read_state(&state->threads, (Address)PyThreadState_Get(), &copy)
           && innermost_frame(&copy, &innermost) && copy_frames(&state->walk, innermost)
           && state->walk.depth && (state->walk.depth = 1)
           && number_stack(&state->stacks, &state->codes, &state->walk, 0, &stack) && stack.number
           && state->codes.place.position.line == PyFrame_GetLineNumber(caller);
}

static PyObject *sampler_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static int may_read = UNKNOWN, may_leave_descriptors = true; /* forked children need not ask again */
    const char *library_folder, *own_folder;
    int is_filtered;
    if (!PyArg_ParseTuple(arguments, "yyp", &library_folder, &own_folder, &is_filtered)) return NULL;
    if (is_filtered && may_read == UNKNOWN) {
        may_read = works_in_a_copy(can_read_memory);
        may_leave_descriptors = may_read && works_in_a_copy(leave_shared_descriptors);
    }
    if (!may_read || !can_read_memory()) return PyErr_Format(PyExc_PermissionError, "process_vm_readv is forbidden");
    Sampler *self = (Sampler *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    State *state = self->state = calloc(1, sizeof *state);
    if (!state) return Py_DECREF(self), PyErr_NoMemory();
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&state->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&state->lock, NULL);
    pthread_mutex_init(&state->file_lock, NULL);
    self->process = getpid();
    state->may_leave_descriptors = may_leave_descriptors;
    state->interval_ns = INTERVAL_NS;
    snprintf(state->codes.library_folder, sizeof state->codes.library_folder, "%s", library_folder);
    snprintf(state->codes.own_folder, sizeof state->codes.own_folder, "%s", own_folder);
    state->threads.interpreter = (Address)PyInterpreterState_Get();
    state->threads.starter_id = PyThreadState_GetID(PyThreadState_Get());
    state->threads.starter_native_id = own_native_id();
    state->looked_ns = state->tasks_looked_ns = clock_ns(CLOCK_MONOTONIC);
    Lane *main_lane = thread_lane(&state->tally, own_native_id()); /* never released */
    if (main_lane) main_lane->tail = MAIN_START;
    if (sees_its_caller(state)) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_Format(PyExc_RuntimeError, "the sampler does not fit this Python");
}

static PyObject *sampler_start(Sampler *self, PyObject *unused) {
    if (!self->is_running && !is_inherited(self)) {
        self->state->should_stop = false;
        self->is_running = pthread_create(&self->state->thread, NULL, run, self->state) == 0;
    }
    return PyBool_FromLong(self->is_running);
}

static bool end_thread(Sampler *self) {
    State *state = self->is_running ? borrow(self) : NULL;
    if (!state) return false;
    state->should_stop = true;
    pthread_cond_signal(&state->wake);
    pthread_mutex_unlock(&state->lock);
    pthread_join(state->thread, NULL);
    self->is_running = false;
    return true;
}

static PyObject *sampler_stop(Sampler *self, PyObject *unused) {
    return end_thread(self) ? PyLong_FromLong(self->state->native_id) : Py_NewRef(Py_None);
}

static PyObject *lane_object(Sampler *self, uint64_t key, bool is_task) {
    LaneObject *object = PyObject_New(LaneObject, &LaneType);
    if (!object) return NULL;
    object->sampler = (Sampler *)Py_NewRef(self);
    State *state = borrow(self);
    object->lane = !state ? NULL : is_task ? new_lane(&state->tally, key, true) : thread_lane(&state->tally, (pid_t)key);
    Py_DECREF(give_back(state));
    if (object->lane) return (PyObject *)object;
    Py_DECREF(object);
    return PyErr_Format(PyExc_RuntimeError, "no lane could be made");
}

static PyObject *sampler_thread_lane(Sampler *self, PyObject *native_id) {
    long key = PyLong_AsLong(native_id);
    return PyErr_Occurred() ? NULL : lane_object(self, key, false);
}

static PyObject *sampler_task_lane(Sampler *self, PyObject *coroutine) { return lane_object(self, (Address)coroutine, true); }

static PyObject *sampler_add_recent(Sampler *self, PyObject *arguments) {
    long long start_ns, end_ns, bucket;
    if (!PyArg_ParseTuple(arguments, "LLL", &start_ns, &end_ns, &bucket)) return NULL;
    State *state = borrow(self);
    if (state) {
        count_all_idle_time(state);
        add_recent(&state->tally, own_native_id(), start_ns, end_ns, bucket);
    }
    return give_back(state);
}

static PyObject *sampler_add_await(Sampler *self, PyObject *arguments) {
    PyObject *coroutine;
    long long weight_ns, bucket;
    if (!PyArg_ParseTuple(arguments, "OLL", &coroutine, &weight_ns, &bucket)) return NULL;
    State *state = borrow(self);
    reader = own_native_id();
    if (state && !state->is_paused)
        look_at_await(state, (Address)coroutine, &state->tally.sums, bucket, weight_ns, clock_ns(CLOCK_MONOTONIC));
    return give_back(state);
}

static PyObject *sampler_set_epoch(Sampler *self, PyObject *epoch) {
    long long epoch_ns = PyLong_AsLongLong(epoch);
    if (PyErr_Occurred()) return NULL;
    State *state = borrow(self);
    if (state) state->history.epoch_ns = epoch_ns, state->history.has_epoch = true;
    return give_back(state);
}

static PyObject *sampler_set_paused(Sampler *self, PyObject *is_paused) {
    State *state = borrow(self);
    if (state) {
        count_all_idle_time(state);
        FOR_EACH_LANE(&state->tally, lane) settle_for_good(&state->tally, lane);
        state->is_paused = is_paused == Py_True;
    }
    return give_back(state);
}

static PyObject *sampler_clear(Sampler *self, PyObject *unused) {
    State *state = borrow(self);
    if (state) forget_samples(state);
    return give_back(state);
}

static PyObject *sampler_hurry(Sampler *self, PyObject *unused) {
    self->state->looks = 0;
    Py_RETURN_NONE;
}

static PyObject *sampler_stacks_seen(Sampler *self, PyObject *unused) {
    State *state = borrow(self);
    uint32_t count = state ? state->stacks.count : 0;
    Py_DECREF(give_back(state));
    return PyLong_FromUnsignedLong(count);
}

static PyObject *sampler_sums(Sampler *self, PyObject *unused) {
    Text text = {0};
    State *state = borrow(self);
    if (state) add_all_as_json(&text, state);
    Py_DECREF(give_back(state));
    PyObject *bytes = text.has_failed ? PyErr_NoMemory() : PyBytes_FromStringAndSize(text.bytes, text.size);
    free(text.bytes);
    return bytes;
}

static PyObject *sampler_save_to(Sampler *self, PyObject *arguments) {
    const char *path, *id;
    if (!PyArg_ParseTuple(arguments, "ys", &path, &id)) return NULL;
    State *state = borrow(self);
    if (state) {
        if (snprintf(state->path, sizeof state->path, "%s", path) >= (int)sizeof state->path) *state->path = 0;
        snprintf(state->id, sizeof state->id, "%s", id);
        plan_first_save(state);
    }
    return give_back(state);
}

static PyObject *sampler_save(Sampler *self, PyObject *unused) {
    State *state = borrow(self);
    if (state) save(state);
    return give_back(state);
}

static void sampler_dealloc(Sampler *self) {
    State *state = self->state;
    if (state && !is_inherited(self)) {
        end_thread(self);
        forget_samples(state);
        while (state->tally.lanes) {
            state->tally.lanes->references = 1;
            release_lane(&state->tally, state->tally.lanes);
        }
        free(state->threads.all);
        free(state);
    }
    Py_TYPE(self)->tp_free(self);
}

/* The Sampler of start.py says what each is for. */
static PyMethodDef sampler_methods[] = {
    {"start", (PyCFunction)sampler_start, METH_NOARGS, "Start the thread, and say whether that worked."},
    {"stop", (PyCFunction)sampler_stop, METH_NOARGS, "End the thread, and give its native id if there was one."},
    {"thread_lane", (PyCFunction)sampler_thread_lane, METH_O, NULL},
    {"task_lane", (PyCFunction)sampler_task_lane, METH_O, NULL},
    {"add_recent", (PyCFunction)sampler_add_recent, METH_VARARGS, NULL},
    {"add_await", (PyCFunction)sampler_add_await, METH_VARARGS, NULL},
    {"set_epoch", (PyCFunction)sampler_set_epoch, METH_O, NULL},
    {"set_paused", (PyCFunction)sampler_set_paused, METH_O, NULL},
    {"clear", (PyCFunction)sampler_clear, METH_NOARGS, NULL},
    {"hurry", (PyCFunction)sampler_hurry, METH_NOARGS, NULL},
    {"stacks_seen", (PyCFunction)sampler_stacks_seen, METH_NOARGS, NULL},
    {"sums", (PyCFunction)sampler_sums, METH_NOARGS, NULL},
    {"save_to", (PyCFunction)sampler_save_to, METH_VARARGS, NULL},
    {"save", (PyCFunction)sampler_save, METH_NOARGS, NULL},
    {NULL},
};

static PyTypeObject SamplerType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.sampling._sampler.Sampler", .tp_basicsize = sizeof(Sampler),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_doc = "Sampler(the standard library's folder, our own, whether seccomp may be on)",
    .tp_new = sampler_new, .tp_dealloc = (destructor)sampler_dealloc, .tp_methods = sampler_methods,
};

static PyObject *lane_close(LaneObject *self, PyObject *unused) {
    State *state = self->lane->is_task ? borrow(self->sampler) : NULL;
    if (state) close_lane(&state->tally, self->lane);
    return give_back(state);
}

static void lane_dealloc(LaneObject *self) {
    State *state = borrow(self->sampler);
    if (state) release_lane(&state->tally, self->lane);
    Py_DECREF(give_back(state));
    Py_DECREF(self->sampler);
    PyObject_Free(self);
}

static int lane_buffer(LaneObject *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, (void *)self->lane, 3 * sizeof(int64_t), 0, flags);
}

static PyObject *lane_words(LaneObject *self, void *unused) {
    PyObject *bytes = PyMemoryView_FromObject((PyObject *)self), *words = bytes ? PyObject_CallMethod(bytes, "cast", "s", "q") : NULL;
    Py_XDECREF(bytes);
    return words;
}

static PyMethodDef lane_methods[] = {{"close", (PyCFunction)lane_close, METH_NOARGS, NULL}, {NULL}};
static PyGetSetDef lane_properties[] = {{"words", (getter)lane_words}, {NULL}};
static PyBufferProcs lane_as_buffer = {.bf_getbuffer = (getbufferproc)lane_buffer};
static PyTypeObject LaneType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.sampling._sampler.Lane", .tp_basicsize = sizeof(LaneObject), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)lane_dealloc, .tp_methods = lane_methods, .tp_getset = lane_properties,
    .tp_as_buffer = &lane_as_buffer,
};
#endif

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pipeinstr.sampling._sampler", .m_size = -1};

PyMODINIT_FUNC PyInit__sampler(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef HAS_SAMPLER
    if (module && (PyModule_AddType(module, &SamplerType) < 0 || PyModule_AddType(module, &LaneType) < 0)) Py_CLEAR(module);
#endif
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED); /* or importing it would turn the GIL on */
#endif
    return module;
}
