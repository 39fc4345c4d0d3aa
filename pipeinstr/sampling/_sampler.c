/* The native sampler: a thread that copies every Python thread's stack about once a millisecond.
 *
 * That thread never takes the GIL, calls Python or follows a pointer of the program's, so it sees any instruction and
 * is safe even while the interpreter shuts down. It writes a log of bytes, which sampling/native.py turns into samples.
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
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#endif
#if PY_VERSION_HEX >= 0x030d0000
#include <internal/pycore_opcode_metadata.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_opcode.h>
#endif

#include "_sampler_memory.h"
#include "_sampler_log.h"
#include "_sampler_code.h"
#include "_sampler_stack.h"
#include "_sampler_threads.h"

#define INTERVAL_NS 1000000
#define SLOW_INTERVAL_NS 5000000
#define REST_PER_WORK 10   /* which keeps the thread under a tenth of a core */
#define STALL_NS 20000000  /* a longer wait for a look is not just a busy machine */
#define IDLE_NS 100000000  /* a thread that has not run for this long is logged less often */
#define MAX_UNLOGGED_NS 250000000
#define ATTEMPTS 12
#define ATTEMPTS_PER_FRAME 4

/* All that the sampling thread touches. */
typedef struct {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool should_stop, may_leave_descriptors;
    _Atomic bool should_forget, is_slow;
    pid_t native_id;
    Address ignored_root;
    int64_t looked_ns, interval_ns;
    Threads threads;
    Log log;
    Walk walk;
    Codes codes;
} State;

static void log_sample(State *state, Thread *thread, int64_t time_ns) {
    Record record = {
        .kind = SAMPLE, .waiting = thread->waiting, .thread = thread->native_id, .key = thread->stack.key,
        .time_ns = time_ns, .weight_ns = thread->unlogged_ns, .extra = thread->stack.coroutine,
    };
    if (thread->stack.key && thread->unlogged_ns) append(&state->log, record, NULL, 0);
    thread->unlogged_ns = 0;
}

/* Logs the idle time that has built up, at the last moment when the thread was known to be idle. */
static void log_idle_time(void *state, Thread *thread) { log_sample(state, thread, ((State *)state)->looked_ns); }

static bool copy_thread(State *state, Thread *thread, int64_t now, StackCopy *stack) {
    Address innermost = 0;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        /* A brief function has often returned before its frame is read. Starting afresh each time would favour its
         * caller, so we first give it a few chances to be called again. */
        if (attempt % ATTEMPTS_PER_FRAME == 0 || !innermost) {
            PyThreadState copy;
            if (!read_state(&state->threads, thread->state, &copy) || copy.id != thread->id) return false;
            if (!innermost_frame(&copy, &innermost)) continue;
            /* A thread's state holds the id of its creator until it has started. */
            if (innermost && thread->cpu_ns <= 0) thread->native_id = native_id_of(&state->threads, &copy);
        }
        if (copy_stack(&state->log, &state->codes, &state->walk, innermost, now, stack)) return true;
    }
    return false;
}

static void look_at(State *state, Thread *thread, int64_t now) {
    int64_t weight_ns = now - state->looked_ns, cpu_ns = cpu_ns_of(thread->native_id);
    if (thread->stack.key && cpu_ns > 0 && cpu_ns == thread->cpu_ns) { /* it has not run, so its stack is as it was */
        if (thread->waiting == NOT_WAITING) thread->waiting = scheduler_state(&state->threads, thread);
        thread->unlogged_ns += weight_ns;
        int64_t still_ns = now - thread->still_since_ns;
        if (still_ns < IDLE_NS || thread->unlogged_ns >= Py_MIN(still_ns / 8, MAX_UNLOGGED_NS))
            log_sample(state, thread, now);
        return;
    }
    log_idle_time(state, thread);
    uint64_t earlier_key = thread->stack.key;
    int64_t time_ns = clock_ns(CLOCK_MONOTONIC), ran_ns = cpu_ns - thread->cpu_ns;
    thread->cpu_ns = cpu_ns, thread->still_since_ns = now;
    if (!copy_thread(state, thread, now, &thread->stack)) thread->stack = (StackCopy){0};
    if (!thread->stack.key) return;
    thread->is_ignored = thread->stack.root_code == state->ignored_root;
    if (thread->is_ignored) return;
    int64_t later_cpu_ns = cpu_ns_of(thread->native_id);
    if (later_cpu_ns < 0) { /* it has ended, and these are its remains */
        thread->stack = (StackCopy){0};
        return;
    }
    thread->waiting = cpu_ns > 0 && later_cpu_ns > cpu_ns ? NOT_WAITING : scheduler_state(&state->threads, thread);
    if (weight_ns > STALL_NS + 2 * state->interval_ns) {
        /* Nobody saw what happened meanwhile. A tight loop may be at the same place by chance, so a thread that is
         * running gets no more than the time that it ran. */
        if (thread->stack.key != earlier_key) weight_ns = state->interval_ns;
        else if (thread->waiting != WAITING) weight_ns = Py_MIN(weight_ns, Py_MAX(ran_ns, state->interval_ns));
    }
    thread->unlogged_ns = weight_ns;
    log_sample(state, thread, time_ns);
}

static void log_all_idle_time(State *state) {
    for (int i = 0; i < state->threads.count; i++) log_idle_time(state, &state->threads.all[i]);
}

static void look(State *state) {
    Threads *threads = &state->threads;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    if (state->should_forget || state->log.key_count > MAX_KEYS) {
        log_all_idle_time(state);
        state->should_forget = !forget_descriptions(&state->log);
        for (int i = 0; i < threads->count; i++) threads->all[i].stack = (StackCopy){0};
    }
    update_threads(threads, now, log_idle_time, state);
    for (int i = 0; i < threads->count; i++)
        if (!threads->all[i].is_ignored) look_at(state, &threads->all[i], now);
    state->looked_ns = now;
}

/* False when it is time to stop. */
static bool sleep_until(State *state, int64_t time_ns) {
    struct timespec deadline = {time_ns / 1000000000, time_ns % 1000000000};
    pthread_mutex_lock(&state->lock);
    while (!state->should_stop && pthread_cond_timedwait(&state->wake, &state->lock, &deadline) == 0) {}
    bool should_stop = state->should_stop;
    pthread_mutex_unlock(&state->lock);
    return !should_stop;
}

static void *run(void *argument) {
    State *state = argument;
    reader = state->native_id = own_native_id();
    state->threads.may_open_files = state->may_leave_descriptors && leave_shared_descriptors();
    uint64_t random = state->looked_ns;
    int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), usual_cost_ns = 0;
    for (;;) {
        random = mix(random, 1); /* even intervals could fall into step with the program's loop */
        int64_t wait_ns = state->interval_ns / 2 + random % state->interval_ns;
        if (!sleep_until(state, clock_ns(CLOCK_MONOTONIC) + wait_ns)) break;
        look(state);
        int64_t earlier_cpu_ns = cpu_ns;
        cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        usual_cost_ns += (cpu_ns - earlier_cpu_ns - usual_cost_ns) / 16;
        state->interval_ns = Py_MAX(state->is_slow ? SLOW_INTERVAL_NS : INTERVAL_NS, REST_PER_WORK * usual_cost_ns);
    }
    log_all_idle_time(state);
    for (int i = 0; i < state->threads.count; i++) close_stat_file(&state->threads.all[i]);
    state->threads.may_open_files = false;
    return NULL;
}

/* The rest runs under the GIL, which it never releases, so these calls cannot overlap. */

typedef struct {
    PyObject_HEAD
    State *state;
    pid_t process;
    bool is_running;
} Sampler;

/* A forked child has no sampling thread, and may have copied its locks while they were held. */
static bool is_inherited(Sampler *self) { return self->process != getpid(); }

static PyObject *sampler_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static int may_read = UNKNOWN, may_leave_descriptors = true; /* forked children need not ask again */
    PyObject *ignored_root;
    int is_filtered;
    if (!PyArg_ParseTuple(arguments, "Op", &ignored_root, &is_filtered)) return NULL;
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
    pthread_mutex_init(&state->log.lock, NULL);
    self->process = getpid();
    state->may_leave_descriptors = may_leave_descriptors;
    state->ignored_root = (Address)ignored_root;
    state->interval_ns = INTERVAL_NS;
    state->threads.interpreter = (Address)PyInterpreterState_Get();
    state->threads.starter_id = PyThreadState_GetID(PyThreadState_Get());
    state->threads.starter_native_id = own_native_id();
    state->looked_ns = clock_ns(CLOCK_MONOTONIC) - 1;
    if (find_native_id_offset(&state->threads)) look(state);
    return (PyObject *)self;
}

static PyObject *sampler_start(Sampler *self, PyObject *unused) {
    if (!self->is_running && !is_inherited(self)) {
        self->state->should_stop = false;
        self->is_running = pthread_create(&self->state->thread, NULL, run, self->state) == 0;
    }
    return PyBool_FromLong(self->is_running);
}

static bool end_thread(Sampler *self) {
    if (!self->is_running || is_inherited(self)) return false;
    State *state = self->state;
    pthread_mutex_lock(&state->lock);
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

static PyObject *sampler_take(Sampler *self, PyObject *unused) {
    if (is_inherited(self)) return PyBytes_FromStringAndSize(NULL, 0);
    Log *log = &self->state->log;
    pthread_mutex_lock(&log->lock);
    PyObject *bytes = PyBytes_FromStringAndSize(log->bytes, log->size);
    if (bytes) log->size = 0;
    pthread_mutex_unlock(&log->lock);
    return bytes;
}

static PyObject *sampler_forget(Sampler *self, PyObject *unused) {
    self->state->should_forget = true;
    Py_RETURN_NONE;
}

static PyObject *sampler_slow_down(Sampler *self, PyObject *unused) {
    self->state->is_slow = true;
    Py_RETURN_NONE;
}

static void sampler_dealloc(Sampler *self) {
    if (self->state && !is_inherited(self)) {
        end_thread(self);
        free(self->state->threads.all);
        free(self->state->log.bytes);
        free(self->state);
    }
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef sampler_methods[] = {
    {"start", (PyCFunction)sampler_start, METH_NOARGS, "Start the thread, and say whether that worked."},
    {"stop", (PyCFunction)sampler_stop, METH_NOARGS, "End the thread, and give its native id if there was one."},
    {"take", (PyCFunction)sampler_take, METH_NOARGS, "Give the log, and empty it."},
    {"forget", (PyCFunction)sampler_forget, METH_NOARGS, "Describe each place and stack again."},
    {"slow_down", (PyCFunction)sampler_slow_down, METH_NOARGS, "Look less often from now on."},
    {NULL},
};

static PyTypeObject SamplerType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.sampling._sampler.Sampler", .tp_basicsize = sizeof(Sampler), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_doc = "Sampler(outermost code of threads to leave out, whether seccomp may be on). It takes one look at once.",
    .tp_new = sampler_new, .tp_dealloc = (destructor)sampler_dealloc, .tp_methods = sampler_methods,
};

#endif

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pipeinstr.sampling._sampler", .m_size = -1};

PyMODINIT_FUNC PyInit__sampler(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef HAS_SAMPLER
    if (module && PyModule_AddType(module, &SamplerType) < 0) Py_CLEAR(module);
#endif
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED); /* or importing it would turn the GIL on */
#endif
    return module;
}
