/* Holds back a SIGTERM that would have killed the process, so that the main thread can report first. Linux only.
 *
 * A handler written in Python would not do. It runs only when the main thread gets the GIL, so a process that is stuck
 * in native code would never die, and the program would find it in `signal.getsignal`. This one is unknown to Python,
 * and any handler that the program sets replaces it. It gives way to the default action as it starts, wakes the main
 * thread with another signal, and sets a kernel timer that sends SIGTERM again. See endings.py.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static pid_t owner; /* the process that made the timer, which a forked child does not inherit */
static timer_t timer;
static pthread_t main_thread;
static int wake_signal;
static struct itimerspec patience;

static struct itimerspec once_after(int ms)
{
    return (struct itimerspec){.it_value = {.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L}};
}

static void on_sigterm(int number)
{
    int saved = errno;
    if (getpid() == owner && timer_settime(timer, 0, &patience, NULL) == 0)
        pthread_kill(main_thread, wake_signal);
    else
        raise(number);
    errno = saved;
}

static int is_handled_by(void (*handler)(int))
{
    struct sigaction now;
    return sigaction(SIGTERM, NULL, &now) == 0 && now.sa_handler == handler;
}

static PyObject *hold(PyObject *Py_UNUSED(module), PyObject *args)
{
    int wake, patience_ms;
    if (!PyArg_ParseTuple(args, "ii", &wake, &patience_ms))
        return NULL;
    if (!is_handled_by(SIG_DFL))
        Py_RETURN_FALSE;
    if (owner != getpid()) {
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
        if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
            Py_RETURN_FALSE;
        owner = getpid();
    }
    main_thread = pthread_self();
    wake_signal = wake;
    patience = once_after(patience_ms);
    /* No SA_RESTART: the main thread would go back into its system call without looking at the wake signal. */
    struct sigaction action = {.sa_handler = on_sigterm, .sa_flags = SA_RESETHAND | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    return PyBool_FromLong(sigaction(SIGTERM, &action, NULL) == 0);
}

static PyObject *release(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    if (is_handled_by(on_sigterm))
        signal(SIGTERM, SIG_DFL);
    Py_RETURN_NONE;
}

static PyObject *resend_after(PyObject *Py_UNUSED(module), PyObject *args)
{
    int ms;
    if (!PyArg_ParseTuple(args, "i", &ms))
        return NULL;
    struct itimerspec when = once_after(ms);
    if (owner == getpid())
        timer_settime(timer, 0, &when, NULL);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"hold", hold, METH_VARARGS, "hold(wake_signal, patience_ms), on the main thread. False if SIGTERM is spoken for."},
    {"release", release, METH_NOARGS, "Give SIGTERM its default action back, unless the program has taken it since."},
    {"resend_after", resend_after, METH_VARARGS, "Set the timer to so many ms from now. 0 stops it."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_sigterm", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__sigterm(void)
{
    return PyModule_Create(&definition);
}
