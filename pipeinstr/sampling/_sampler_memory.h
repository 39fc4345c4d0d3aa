/* Reads this process's memory in a way that cannot fault, and finds out which system calls are safe to make.
 *
 * The program frees and unmaps memory while we look, so its addresses are plain integers here and only the kernel
 * follows them. What comes back may be stale or garbage, and every reader checks it.
 */

typedef uintptr_t Address;

#define SMALLEST_PAGE 4096
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define CLOSE_AFTER_UNSHARING 2 /* CLOSE_RANGE_UNSHARE, which older headers lack */

/* The id of the thread that reads. The process's own id stops working if its first thread ends. */
static _Thread_local pid_t reader;

static pid_t own_native_id(void) { return (pid_t)syscall(SYS_gettid); }

static bool read_pieces(struct iovec *into, struct iovec *from, int count) {
    size_t total = 0;
    for (int i = 0; i < count; i++) total += from[i].iov_len;
    return process_vm_readv(reader, into, count, from, count, 0) == (ssize_t)total;
}

static bool read_memory(void *into, Address from, size_t size) {
    return read_pieces(&(struct iovec){into, size}, &(struct iovec){(void *)from, size}, 1);
}

/* Whether a copy is of a live object. Allocators write a pointer, or zero, over the count of one that is freed. */
static bool is_live(const void *copy, PyTypeObject *type) {
    uint64_t count;
    memcpy(&count, copy, sizeof count);
    return ((const PyObject *)copy)->ob_type == type && count && !(count >> 32 & 0xffff);
}

static bool can_read_memory(void) {
    int original = 1, copy = 0;
    reader = own_native_id();
    return read_memory(&copy, (Address)&original, sizeof copy) && copy == original;
}

/* Gives the calling thread an empty table of descriptors, so that it and the program never see each other's. */
static bool leave_shared_descriptors(void) { return syscall(SYS_close_range, 0, ~0U, CLOSE_AFTER_UNSHARING) == 0; }

/* A seccomp filter may answer a call by killing the caller, and nothing says which filter is in force. Most containers
 * have one that allows our calls. So a copy of the process goes first. It runs no fork handlers, sends no SIGCHLD,
 * is invisible to a plain wait(), and leaves no core dump. */
static bool works_in_a_copy(bool (*attempt)(void)) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    long child = syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        syscall(SYS_exit_group, attempt() ? 0 : 1);
    }
    int status = -1;
    while (child > 0 && waitpid((pid_t)child, &status, __WALL) < 0 && errno == EINTR) {}
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status == 0;
}

static int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? -1 : now.tv_sec * 1000000000LL + now.tv_nsec;
}
