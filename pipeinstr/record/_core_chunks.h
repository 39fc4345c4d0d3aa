/* Chunk: memory for pages, followed by a mirror of the same size onto which a file can be mapped. Linux only.
 *
 * Every change to a page is copied to the mirror, so the file is up to date without a system call. Nothing that counts
 * is read back from there. If somebody cuts the file short, touching the mirror raises SIGBUS. The handler here puts
 * plain memory in its place, and the program goes on with all its figures.
 */

enum { CHUNK_BYTES = 65536 }; /* as in rows.py */

#ifdef __linux__
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_MAPPED = 4096 };

typedef struct {
    PyObject_HEAD
    char *memory;
    char *volatile has_news; /* the core's, once it is mapped */
    PyObject *core;
    volatile sig_atomic_t is_mapped;
    int place; /* in `mapped`, or -1 */
} Chunk;

static PyTypeObject ChunkType;
static Chunk *volatile mapped[MAX_MAPPED];

static void *map_plain_memory(void *at, size_t size) {
    return mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
}

static int unmap_file(Chunk *chunk) {
    chunk->is_mapped = 0;
    return map_plain_memory(chunk->memory + CHUNK_BYTES, CHUNK_BYTES) != MAP_FAILED;
}

/* ---- SIGBUS ---- */

/* A system call fails on memory that could not be touched, and raises no signal. */
static int is_cut_short(Chunk *chunk) {
    return chunk->is_mapped && access(chunk->memory + 2 * CHUNK_BYTES - 4096, F_OK) < 0 && errno == EFAULT;
}

/* A handler that was set a moment ago may have had our fault first, and sent it on without its address. */
static int is_due_to(Chunk *chunk, siginfo_t *info) {
    if (info->si_code > 0) return (size_t)((char *)info->si_addr - chunk->memory) < 2 * CHUNK_BYTES;
    return info->si_pid == getpid() && is_cut_short(chunk);
}

static void handle_bus_error(int number, siginfo_t *info, void *context, const struct sigaction *earlier) {
    int saved = errno, is_fault = info->si_code > 0;
    for (int at = 0; at < MAX_MAPPED; at++) {
        Chunk *chunk = mapped[at];
        if (chunk && is_due_to(chunk, info) && unmap_file(chunk)) {
            *chunk->has_news = 1;
            errno = saved;
            return;
        }
    }
    if (earlier->sa_handler == SIG_DFL || (is_fault && earlier->sa_handler == SIG_IGN)) {
        signal(number, SIG_DFL); /* a fault comes again by itself */
        if (!is_fault) raise(number);
    } else if (earlier->sa_flags & SA_SIGINFO) {
        earlier->sa_sigaction(number, info, context);
    } else if (earlier->sa_handler != SIG_IGN) {
        earlier->sa_handler(number);
    }
    errno = saved;
}

/* A handler that is set after ours, such as faulthandler's, remembers ours and may put it back or call it. So we go on
 * top again under another address, with its own record of what lay below. */
static struct sigaction below[2];
static void on_bus_error(int number, siginfo_t *info, void *context) { handle_bus_error(number, info, context, below); }
static void on_bus_error_again(int number, siginfo_t *info, void *context) {
    handle_bus_error(number, info, context, below + 1);
}

/* Whether a SIGBUS would come to us first. */
static int guard_mirrors(void) {
    static int handlers_used;
    struct sigaction now, ours = {.sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (sigaction(SIGBUS, NULL, &now) < 0) return 0;
    if (now.sa_sigaction == on_bus_error || now.sa_sigaction == on_bus_error_again) return 1;
    if (now.sa_handler == SIG_DFL) handlers_used = 0;
    if (handlers_used == 2) return 0;
    ours.sa_sigaction = handlers_used ? on_bus_error_again : on_bus_error;
    below[handlers_used++] = now;
    sigemptyset(&ours.sa_mask);
    return sigaction(SIGBUS, &ours, NULL) == 0;
}

/* ---- The type ---- */

static PyObject *chunk_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    char *memory = map_plain_memory(NULL, 2 * CHUNK_BYTES);
    if (memory == MAP_FAILED) return PyErr_NoMemory();
    Chunk *self = (Chunk *)type->tp_alloc(type, 0);
    if (self)
        self->memory = memory, self->place = -1;
    else
        munmap(memory, 2 * CHUNK_BYTES);
    return (PyObject *)self;
}

static void chunk_dealloc(Chunk *self) {
    if (self->place >= 0) mapped[self->place] = NULL;
    munmap(self->memory, 2 * CHUNK_BYTES);
    Py_XDECREF(self->core);
    Py_TYPE(self)->tp_free(self);
}

static int chunk_buffer(Chunk *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->memory, 2 * CHUNK_BYTES, 0, flags);
}

static char *news_flag_of(PyObject *core);

/* map_file(descriptor, offset, core) says whether it worked. The core gets news if the file is lost. */
static PyObject *chunk_map_file(Chunk *self, PyObject *args) {
    int descriptor;
    long long offset;
    PyObject *core;
    if (!PyArg_ParseTuple(args, "iLO", &descriptor, &offset, &core)) return NULL;
    char *has_news = news_flag_of(core), *mirror = self->memory + CHUNK_BYTES;
    if (!has_news) return NULL;
    for (int at = 0; self->place < 0 && at < MAX_MAPPED; at++)
        if (!mapped[at]) self->place = at;
    if (self->place < 0 || !guard_mirrors()) Py_RETURN_FALSE;
    self->has_news = has_news;
    STORE(self->core, core);
    mapped[self->place] = self;
    self->is_mapped = 1;
    if (mmap(mirror, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, offset) == MAP_FAILED)
        unmap_file(self);
    /* The file is all zeros, and each part that is left alone saves a page fault. */
    for (int at = 0; self->is_mapped && at < CHUNK_BYTES; at += 1024)
        if (self->memory[at] || memcmp(self->memory + at, self->memory + at + 1, 1023))
            memcpy(mirror + at, self->memory + at, 1024);
    return PyBool_FromLong(self->is_mapped);
}

/* It lets go of the file if our handler can no longer be the first. */
static PyObject *chunk_is_mapped(Chunk *self, PyObject *unused) {
    if (self->is_mapped && !guard_mirrors()) unmap_file(self);
    return PyBool_FromLong(self->is_mapped);
}

static PyMethodDef chunk_methods[] = {
    METHOD(chunk, map_file, METH_VARARGS), METHOD(chunk, is_mapped, METH_NOARGS),
    {NULL},
};
static PyBufferProcs chunk_as_buffer = {.bf_getbuffer = (getbufferproc)chunk_buffer};
static PyTypeObject ChunkType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.record._core.Chunk", .tp_basicsize = sizeof(Chunk), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = chunk_new, .tp_dealloc = (destructor)chunk_dealloc, .tp_methods = chunk_methods,
    .tp_as_buffer = &chunk_as_buffer,
};

static int has_mirror(PyObject *view) {
    PyObject *owner = PyMemoryView_Check(view) ? PyMemoryView_GET_BASE(view) : NULL;
    if (!owner || !Py_IS_TYPE(owner, &ChunkType)) return 0;
    Py_buffer *part = PyMemoryView_GET_BUFFER(view);
    return (char *)part->buf + part->len <= ((Chunk *)owner)->memory + CHUNK_BYTES;
}
#else
static int has_mirror(PyObject *view) { return 0; }
#endif

static inline void copy_to_mirror(const void *part, size_t size) { memcpy((char *)part + CHUNK_BYTES, part, size); }

/* For a part of a page that Python has changed. */
static PyObject *module_update_mirror(PyObject *module, PyObject *view) {
    if (has_mirror(view)) copy_to_mirror(PyMemoryView_GET_BUFFER(view)->buf, PyMemoryView_GET_BUFFER(view)->len);
    Py_RETURN_NONE;
}
