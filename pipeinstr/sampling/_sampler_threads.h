/* Keeps the list of Python's threads, and asks the system what each is doing. */

#define MAX_THREADS 20000
#define RELIST_NS 100000000


#if PY_VERSION_HEX >= 0x030b0000
#define FIRST_THREAD threads.head
#define THREADS_MADE threads.next_unique_id
#else
#define FIRST_THREAD tstate_head
#define THREADS_MADE tstate_next_unique_id
#endif

typedef struct {
    Address state; /* its PyThreadState */
    uint64_t id;   /* Python's number for that, which is never used again */
    pid_t native_id; /* 0 until it has run some Python */
    int stat_file;
    Lane *lane;
    /* As of the last look: */
    StackCopy stack;
    int waiting;
    int64_t cpu_ns, still_since_ns, uncounted_ns;
} Thread;

typedef struct {
    Address interpreter;
    Thread *all; /* newest first, as Python lists them */
    int count;
    uint64_t made;
    int64_t listed_ns;
    bool may_open_files;
    uint64_t starter_id; /* of the thread that made the sampler */
    pid_t starter_native_id;
    size_t native_id_offset; /* in the C library's record of a thread */
} Threads;

static void close_stat_file(Thread *thread) {
    if (thread->stat_file >= 0) close(thread->stat_file);
    thread->stat_file = -1;
}

static bool read_state(const Threads *threads, Address address, PyThreadState *state) {
    return read_memory(state, address, sizeof *state) && (Address)state->interp == threads->interpreter;
}

/* Python's list of threads, or -1 if it changed under us. The caller frees the list either way. */
static int read_list(const Threads *threads, Thread **list) {
    Address address;
    PyThreadState state;
    int count = 0, capacity = 0;
    if (!read_memory(&address, threads->interpreter + offsetof(PyInterpreterState, FIRST_THREAD), sizeof address))
        return -1;
    for (; address && count < MAX_THREADS; address = (Address)state.next) {
        if (!read_state(threads, address, &state) || (count && state.id >= (*list)[count - 1].id)) return -1;
        if (count == capacity) {
            Thread *longer = realloc(*list, (capacity = 2 * capacity + 8) * sizeof *longer);
            if (!longer) return -1;
            *list = longer;
        }
        (*list)[count++] = (Thread){.state = address, .id = state.id, .stat_file = -1, .waiting = UNKNOWN};
    }
    return count;
}

/* Lists the threads again if one has been made. It also does so now and then, to drop those that have ended. */
static void update_threads(Threads *threads, int64_t now, void (*on_end)(void *, Thread *), void *argument) {
    uint64_t made;
    if (!read_memory(&made, threads->interpreter + offsetof(PyInterpreterState, THREADS_MADE), sizeof made)) return;
    if (made == threads->made && now - threads->listed_ns < RELIST_NS) return;
    Thread *list = NULL;
    int count = read_list(threads, &list), at = 0;
    if (count < 0) {
        free(list);
        return;
    }
    for (Thread *old = threads->all; old != threads->all + threads->count; old++) {
        while (at < count && list[at].id > old->id) at++;
        if (at < count && list[at].id == old->id) {
            list[at] = *old;
        } else {
            on_end(argument, old);
            close_stat_file(old);
        }
    }
    free(threads->all);
    threads->all = list, threads->count = count, threads->made = made, threads->listed_ns = now;
}

/* Python 3.10 records only a thread's pthread_t. That points to a record which holds the native id, at an offset that
 * the C library does not publish. So we look for the calling thread's own id in its own record. */
static bool find_native_id_offset(Threads *threads) {
#if PY_VERSION_HEX < 0x030b0000
    pid_t own = own_native_id(), found = 0;
    Address record = (Address)pthread_self();
    for (size_t at = 0; at < 2048 && read_memory(&found, record + at, sizeof found); at += sizeof found)
        if (found == own) return threads->native_id_offset = at, true;
    return false;
#else
    return true;
#endif
}

static pid_t native_id_of(const Threads *threads, const PyThreadState *state) {
    /* Early releases of 3.11 keep the parent's id after a fork. */
    if (state->id == threads->starter_id) return threads->starter_native_id;
#if PY_VERSION_HEX >= 0x030b0000
    return (pid_t)state->native_thread_id;
#else
    pid_t id;
    return read_memory(&id, state->thread_id + threads->native_id_offset, sizeof id) ? id : 0;
#endif
}

/* -1 if this process has no such thread. Linux numbers a thread's clock after its id; pthread_getcpuclockid would
 * follow a pointer that may be stale. */
static int64_t cpu_ns_of(pid_t native_id) {
    return native_id > 0 ? clock_ns((clockid_t)(~(uint32_t)native_id << 3 | 6)) : -1;
}

/* For a thread that is not on a core: whether it is blocked, or would run if it had one. */
static int scheduler_state(const Threads *threads, Thread *thread) {
    char text[64];
    if (!threads->may_open_files) return UNKNOWN;
    if (thread->stat_file < 0) {
        snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread->native_id);
        thread->stat_file = open(text, O_RDONLY | O_CLOEXEC);
    }
    ssize_t size = thread->stat_file < 0 ? -1 : pread(thread->stat_file, text, sizeof text, 0);
    const char *name_end = size > 2 ? memrchr(text, ')', size - 2) : NULL;
    return !name_end ? UNKNOWN : name_end[2] == 'R' ? NOT_WAITING : WAITING;
}
