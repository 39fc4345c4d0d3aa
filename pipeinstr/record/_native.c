/* The compiled recorder: the usual cases of hot.py, plain_folds.py and a generator's step.
 *
 * Whatever is rare goes back to the Python function that this stands in for, so each rule is written once there.
 * It relies on the GIL, and reads the __slots__ of the Python classes in place.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "_native_types.h"

/* ---- What Python tells us, through share() ---- */

#define SHARED(X) \
    X(enter) X(leave) X(step) X(finish_step) X(no_arguments) X(real_clock) X(inference) X(deque_append) \
    X(is_jit_tracing) X(compiler_flags)
#define SLOTS(X) \
    X(Site, recorder) X(Site, op) X(Site, prepare) X(Site, route) X(Operation, label) \
    X(Recorder, paused) X(Recorder, current) X(Recorder, clock) X(Recorder, usual_phase) X(Recorder, running) \
    X(Recorder, ended) X(Recorder, fold_after) X(Recorder, watching) X(Recorder, watch_at) \
    X(Recorder, peak_concurrency) X(Tree, top) X(Tree, unplaced) X(Tree, last_outermost) \
    X(Tally, children) X(Tally, durations) X(Tally, item_gaps) X(Tally, latest) X(Tally, first_start) \
    X(Tally, last_end) X(Tally, key_bar) X(Tally, slow_bar) \
    X(Stream, site) X(Stream, call) X(Stream, _arguments) X(Stream, _open_blocks) X(Stream, _consumer_spans)
#define NAMES(X) \
    X(fold) X(finished) X(is_being_fed) X(spans_begun) X(spans_folded) X(latest) X(last_folded) X(elapsed) \
    X(steady_at) X(catch_up) X(_is_exporting_flag)

#define DECLARE_SHARED(name) static PyObject *py_##name;
#define DECLARE_SLOT(cls, name) static Py_ssize_t cls##_##name;
#define DECLARE_NAME(name) static PyObject *s_##name;
SHARED(DECLARE_SHARED) SLOTS(DECLARE_SLOT) NAMES(DECLARE_NAME)

#define SLOT(object, cls, name) (*(PyObject **)((char *)(object) + cls##_##name))
#define NUMBER(object, cls, name) as_number(SLOT(object, cls, name))
enum { YIELDED = 4, FOLD_AFTER = 256, LONG_CALL_SPANS = 2048, OCTAVE_BITS = 6 }; /* as in the Python modules */

static long long as_number(PyObject *number) {
    int overflow; /* this form is several times quicker on large values */
    return PyLong_AsLongLongAndOverflow(number, &overflow);
}

static int store_number(PyObject **slot, long long value) {
    PyObject *number = PyLong_FromLongLong(value);
    if (!number) return -1;
    Py_XSETREF(*slot, number);
    return 0;
}

static int add_to_attribute(PyObject *object, PyObject *name, long long amount) {
    PyObject *number = PyObject_GetAttr(object, name);
    int failed = !number || store_number(&number, as_number(number) + amount) < 0
                 || PyObject_SetAttr(object, name, number) < 0;
    Py_XDECREF(number);
    return -failed;
}

/* Whether the attribute is this very object. Every name asked for has a class default. */
static int attribute_is(PyObject *object, PyObject *name, PyObject *expected) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (!value) PyErr_Clear();
    Py_XDECREF(value);
    return value == expected;
}

static int discard(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int read_clock(PyObject *recorder, long long *now) {
    PyObject *clock = SLOT(recorder, Recorder, clock);
    if (clock == py_real_clock) {
#if PY_VERSION_HEX >= 0x030D0000
        PyTime_t time;
        PyTime_PerfCounterRaw(&time);
        *now = time;
#else
        *now = _PyTime_GetPerfCounter();
#endif
        return 0;
    }
    PyObject *reading = PyObject_CallNoArgs(clock);
    *now = reading ? as_number(reading) : -1;
    Py_XDECREF(reading);
    return *now == -1 && PyErr_Occurred() ? -1 : 0;
}

/* ---- Enter and leave ---- */

/* Asking costs a sixth of a call. Starting a trace takes far longer than 10 us, so a "no" holds for that long. */
static int torch_is_tracing(PyObject *recorder, long long now) {
    static long long no_at;
    static PyThreadState *no_for;
    if (!py_is_jit_tracing) return 0;
    if (SLOT(recorder, Recorder, clock) == py_real_clock && now - no_at < 10000 && no_for == PyThreadState_Get()) return 0;
    PyObject *tracing = PyObject_CallNoArgs(py_is_jit_tracing);
    if (!tracing) PyErr_Clear();
    Py_XDECREF(tracing);
    if (tracing != Py_False || PyDict_GetItem(py_compiler_flags, s__is_exporting_flag) == Py_True) return 1;
    if (SLOT(recorder, Recorder, clock) == py_real_clock) no_at = now, no_for = PyThreadState_Get();
    return 0;
}

/* If it is, this reads the call's start. If the clock raises, it gives 0 with the error set. */
static int is_usual_entry(PyObject *site, PyObject *recorder, Span *parent, long long *start) {
    if (SLOT(site, Site, route) != Py_None || SLOT(site, Site, prepare) != Py_None) return 0;
    if (SLOT(recorder, Recorder, watching) != Py_False) return 0;
    if (parent) {
        Span *root = as_span(parent->root) ? (Span *)parent->root : parent;
        if (parent->ended || parent->op == SLOT(site, Site, op) || PyList_GET_SIZE(root->log) >= LONG_CALL_SPANS) return 0;
    } else if (SLOT(recorder, Recorder, usual_phase) == Py_None) {
        return 0;
    }
    return read_clock(recorder, start) == 0 && !torch_is_tracing(recorder, *start);
}

static Span *begin(PyObject *site, PyObject *recorder, Span *parent, PyObject *call, long long start) {
    Py_XINCREF(parent); /* allocating may run a finalizer, which may time something */
    Span *span = new_span();
    if (!span) {
        Py_XDECREF(parent);
        return NULL;
    }
    span->op = Py_NewRef(SLOT(site, Site, op));
    span->parent = (PyObject *)parent;
    span->call = Py_XNewRef(call);
    span->start = start;
    span->thread = PyThread_get_thread_ident();
    PyObject *log = SLOT(recorder, Recorder, running);
    if (parent) {
        span->root = Py_NewRef(as_span(parent->root) ? parent->root : (PyObject *)parent);
        log = ((Span *)span->root)->log;
    } else {
        span->phase = Py_NewRef(SLOT(recorder, Recorder, usual_phase));
        if (!(span->log = PyList_New(0))) goto failed;
    }
    if (set_current(SLOT(recorder, Recorder, current), (PyObject *)span) < 0) goto failed;
    if (PyList_Append(log, (PyObject *)span) < 0) goto failed;
    if (parent || PyList_GET_SIZE(log) <= NUMBER(recorder, Recorder, peak_concurrency)) return span;
    if (store_number(&SLOT(recorder, Recorder, peak_concurrency), PyList_GET_SIZE(log)) == 0) return span;
failed:
    Py_DECREF(span);
    return NULL;
}

static PyObject *enter(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count == 3) {
        PyObject *recorder = SLOT(args[0], Site, recorder);
        if (SLOT(recorder, Recorder, paused) != Py_False) Py_RETURN_NONE;
        Span *parent = as_span(get_current(SLOT(recorder, Recorder, current)));
        long long start;
        if (is_usual_entry(args[0], recorder, parent, &start))
            return (PyObject *)begin(args[0], recorder, parent, NULL, start);
        if (PyErr_Occurred()) return NULL;
    }
    return PyObject_Vectorcall(py_enter, args, count, NULL);
}

static int end_outermost(PyObject *recorder, Span *span) {
    PyObject *ended = SLOT(recorder, Recorder, ended), *running = SLOT(recorder, Recorder, running);
    if (PyList_Append(ended, (PyObject *)span) < 0) return -1;
    Py_ssize_t at = PyList_GET_SIZE(running) - 1;
    while (at >= 0 && PyList_GET_ITEM(running, at) != (PyObject *)span) at--;
    if (at >= 0 && PyList_SetSlice(running, at, at + 1, NULL) < 0) return -1;
    if (PyList_GET_SIZE(ended) < NUMBER(recorder, Recorder, fold_after) && PyList_GET_SIZE(span->log) < FOLD_AFTER)
        return 0;
    return discard(PyObject_CallMethodNoArgs(recorder, s_fold));
}

static int end(PyObject *recorder, Span *span) {
    Span *root = as_span(span->root);
    long long now;
    /* The root is tested twice, since a clock written in Python lets other threads run. */
    if (!span->ended && !(root && root->ended) && SLOT(span->op, Operation, label) != py_inference) {
        if (read_clock(recorder, &now) < 0) return -1;
        if (now < NUMBER(recorder, Recorder, watch_at) && !(root && root->ended)) {
            span->end = now;
            span->ended = 1;
            if (set_current(SLOT(recorder, Recorder, current), span->parent ? span->parent : Py_None) < 0) return -1;
            return root ? 0 : end_outermost(recorder, span);
        }
        return discard(PyObject_CallFunction(py_leave, "OOOL", recorder, span, Py_True, now));
    }
    return discard(PyObject_CallFunctionObjArgs(py_leave, recorder, span, NULL));
}

static PyObject *leave(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !as_span(args[1])) return PyObject_Vectorcall(py_leave, args, count, NULL);
    return end(args[0], (Span *)args[1]) < 0 ? NULL : Py_NewRef(Py_None);
}

/* ---- A generator's step ---- */

static int is_usual_step(PyObject *stream, PyObject *recorder, Span *parent) {
    PyObject *call = SLOT(stream, Stream, call);
    if (SLOT(recorder, Recorder, paused) != Py_False || SLOT(stream, Stream, _arguments) != py_no_arguments) return 0;
    if (PyList_GET_SIZE(SLOT(stream, Stream, _open_blocks)) || PyList_GET_SIZE(SLOT(stream, Stream, _consumer_spans)))
        return 0;
    if (!attribute_is(call, s_finished, Py_False) || !attribute_is(call, s_is_being_fed, Py_None)) return 0;
    for (Span *above = parent; above; above = as_span(above->parent))
        if (is_set(above->call) && !attribute_is(above->call, s_is_being_fed, Py_None)) return 0;
    return 1;
}

static PyObject *stepper_next(Stepper *self) {
    PyObject *stream = self->stream, *site = SLOT(stream, Stream, site), *call = SLOT(stream, Stream, call);
    PyObject *recorder = SLOT(site, Site, recorder), *current = SLOT(recorder, Recorder, current);
    Span *parent = as_span(get_current(current));
    long long start;
    if (!PyIter_Check(self->iterator) || !is_usual_step(stream, recorder, parent)
        || !is_usual_entry(site, recorder, parent, &start))
        return PyErr_Occurred() ? NULL : PyObject_CallOneArg(py_step, (PyObject *)self);

    Span *span = begin(site, recorder, parent, call, start);
    if (!span) return NULL;
    PyObject *item = NULL;
    if (add_to_attribute(call, s_spans_begun, 1) == 0 && PyObject_SetAttr(call, s_latest, (PyObject *)span) == 0)
        item = Py_TYPE(self->iterator)->tp_iternext(self->iterator);
    if (item && !span->ended && get_current(current) == (PyObject *)span) {
        span->role |= YIELDED;
        if (end(recorder, span) < 0) Py_CLEAR(item);
    } else {
        PyObject *kind, *error, *traceback;
        PyErr_Fetch(&kind, &error, &traceback);
        PyObject *outcome = item ? Py_None : kind ? kind : PyExc_StopIteration;
        if (discard(PyObject_CallFunctionObjArgs(py_finish_step, stream, span, outcome, NULL)) < 0) {
            Py_CLEAR(item); /* this error wins: it may be Ctrl-C */
            Py_XDECREF(kind);
            Py_XDECREF(error);
            Py_XDECREF(traceback);
        } else if (kind) {
            PyErr_Restore(kind, error, traceback);
        }
    }
    Py_DECREF(span);
    return item;
}

/* ---- Folding ---- */

static int record(PyObject *tally, long long took) {
    PyObject *arguments[] = {SLOT(tally, Tally, latest), PyLong_FromLongLong(took)};
    int failed = !arguments[1] || PyList_Append(SLOT(tally, Tally, durations), arguments[1]) < 0
                 || discard(PyObject_Vectorcall(py_deque_append, arguments, 2, NULL)) < 0;
    Py_XDECREF(arguments[1]);
    return -failed;
}

/* Sums that would be slow to keep up in Python objects span by span, for a run of spans that share their owner. */
typedef struct { PyObject *owner; long long took, count; Span *last; } Run;

enum { PATHS_AT_ONCE = 31 };

static int flush_inside(Run *run, PyObject *inside) {
    if (!run->owner) return 0;
    PyObject *sum = PyObject_GetItem(inside, run->owner);
    int failed = !sum || store_number(&sum, as_number(sum) + run->took) < 0
                 || PyObject_SetItem(inside, run->owner, sum) < 0;
    Py_XDECREF(sum);
    *run = (Run){0};
    return -failed;
}

static int flush_resumes(Run *run) {
    int failed = run->count
                 && (add_to_attribute(run->owner, s_elapsed, run->took) < 0
                     || add_to_attribute(run->owner, s_spans_folded, run->count) < 0
                     || PyObject_SetAttr(run->owner, s_last_folded, (PyObject *)run->last) < 0
                     || discard(PyObject_CallMethodOneArg(run->owner, s_catch_up, run->owner)) < 0);
    *run = (Run){0};
    return -failed;
}

/* 1 if it took the span: a resume that yields, of a generator that is steady on this path. */
static int fold_resume(Run *run, Span *span, PyObject *tally) {
    if (span->role != YIELDED) return 0;
    if (run->owner != span->call || run->last->tally != tally) {
        if (flush_resumes(run) < 0) return -1;
        PyObject *last = PyObject_GetAttr(span->call, s_last_folded);
        Py_XDECREF(last);
        if (!last) return -1;
        if (!as_span(last) || !attribute_is(span->call, s_steady_at, tally)) return 0;
        *run = (Run){span->call, 0, 0, (Span *)last};
    }
    PyObject *gap = PyLong_FromLongLong(span->end - span->start);
    int failed = !gap || PyList_Append(SLOT(tally, Tally, item_gaps), gap) < 0;
    Py_XDECREF(gap);
    Py_XSETREF(span->last_child, Py_XNewRef(run->last->last_child));
    *run = (Run){span->call, run->took + span->end - span->start, run->count + 1, span};
    return failed ? -1 : 1;
}

static Py_ssize_t fold_children_from(PyObject *spans, Py_ssize_t at, PyObject *inside) {
    Run by_path[PATHS_AT_ONCE] = {{0}}, same_call = {0};
    for (; at < PyList_GET_SIZE(spans); at++) {
        Span *span = (Span *)PyList_GET_ITEM(spans, at), *parent = (Span *)span->parent;
        if (!span->ended || !parent->tally || span->start < parent->mark || span->end > parent->limit) break;
        PyObject *tally = PyDict_GetItemWithError(SLOT(parent->tally, Tally, children), span->op);
        if (!tally || span->end < span->start) break;
        if (is_set(span->call)) {
            int taken = fold_resume(&same_call, span, tally);
            if (taken < 0) return -1;
            if (!taken) break;
        } else {
            if (record(tally, span->end - span->start) < 0) return -1;
            Py_CLEAR(span->last_child);
        }
        Py_XSETREF(span->tally, Py_NewRef(tally));
        Py_XSETREF(parent->last_child, Py_NewRef(tally));
        span->mark = span->start;
        span->limit = parent->mark = span->end;
        if (inside != Py_None) {
            Run *run = &by_path[(uintptr_t)tally / 16 % PATHS_AT_ONCE];
            if (run->owner != tally && flush_inside(run, inside) < 0) return -1;
            run->owner = tally;
            run->took += span->end - span->start;
        }
    }
    for (int path = 0; inside != Py_None && path < PATHS_AT_ONCE; path++)
        if (flush_inside(&by_path[path], inside) < 0) return -1;
    return flush_resumes(&same_call) < 0 ? -1 : at;
}

static PyObject *fold_children(PyObject *module, PyObject *args) {
    PyObject *spans, *inside;
    Py_ssize_t at;
    if (!PyArg_ParseTuple(args, "O!nO", &PyList_Type, &spans, &at, &inside)) return NULL;
    at = fold_children_from(spans, at, inside);
    return at < 0 ? NULL : PyLong_FromSsize_t(at);
}

/* Returns how many of its children it folded. */
static Py_ssize_t fold_root(Span *root, PyObject *tree, PyObject *tally, PyObject *new_key, PyObject *fold_rest) {
    long long took = root->end - root->start;
    Py_CLEAR(root->phase);
    Py_XSETREF(root->tally, Py_NewRef(tally));
    Py_SETREF(SLOT(tree, Tree, last_outermost), Py_NewRef(tally));
    root->mark = root->start;
    root->limit = root->end;
    if (root->start < NUMBER(tally, Tally, first_start) && store_number(&SLOT(tally, Tally, first_start), root->start))
        return -1;
    if (root->end > NUMBER(tally, Tally, last_end) && store_number(&SLOT(tally, Tally, last_end), root->end)) return -1;
    PyObject *key = record(tally, took) < 0 ? NULL : PyObject_CallNoArgs(new_key);
    if (!key) return -1;
    int is_kept = as_number(key) < NUMBER(tally, Tally, key_bar) || took > NUMBER(tally, Tally, slow_bar);
    Py_ssize_t folded = is_kept || !PyList_GET_SIZE(root->log) ? 0 : fold_children_from(root->log, 0, Py_None);
    if (folded > 0 && PyList_SetSlice(root->log, 0, folded, NULL) < 0) folded = -1;
    if (folded >= 0 && (is_kept || PyList_GET_SIZE(root->log))
        && discard(PyObject_CallFunctionObjArgs(fold_rest, root, is_kept ? key : Py_None, NULL)) < 0)
        folded = -1;
    Py_DECREF(key);
    return folded;
}

static PyObject *fold_roots(PyObject *module, PyObject *args) {
    PyObject *roots, *trees, *new_key, *fold_rest;
    Py_ssize_t at, children = 0;
    if (!PyArg_ParseTuple(args, "O!nO!OO", &PyList_Type, &roots, &at, &PyDict_Type, &trees, &new_key, &fold_rest))
        return NULL;
    for (; at < PyList_GET_SIZE(roots); at++) {
        Span *root = (Span *)PyList_GET_ITEM(roots, at);
        if (!root->ended || is_set(root->call) || !is_set(root->phase)) break;
        PyObject *tree = PyDict_GetItemWithError(trees, root->phase);
        if (!tree || SLOT(tree, Tree, unplaced) != Py_None) break;
        PyObject *tally = PyDict_GetItemWithError(SLOT(SLOT(tree, Tree, top), Tally, children), root->op);
        if (!tally) break;
        Py_ssize_t folded = fold_root(root, tree, tally, new_key, fold_rest);
        if (folded < 0) return NULL;
        children += folded;
    }
    return Py_BuildValue("nn", at, children);
}

/* The fields of a Histogram of a list of durations. */
static PyObject *summarize(PyObject *module, PyObject *values) {
    static Py_ssize_t counts[64 << OCTAVE_BITS]; /* all zero between calls */
    long long total = 0, low = LLONG_MAX, high = 0;
    int first = 64 << OCTAVE_BITS, last = -1;
    PyObject *buckets = PyDict_New();
    for (Py_ssize_t at = 0; buckets && at < PyList_GET_SIZE(values); at++) {
        long long value = as_number(PyList_GET_ITEM(values, at));
        int shift = 0;
        if (value < 0) value = 0; /* from a clock that ran backwards */
        while (value >> shift >= 2 << OCTAVE_BITS) shift++;
        int bucket = (shift << OCTAVE_BITS) + (int)(value >> shift);
        counts[bucket]++;
        first = Py_MIN(first, bucket), last = Py_MAX(last, bucket);
        total += value, low = Py_MIN(low, value), high = Py_MAX(high, value);
    }
    for (int bucket = first; bucket <= last; bucket++) {
        if (!counts[bucket]) continue;
        PyObject *key = PyLong_FromLong(bucket), *count = PyLong_FromSsize_t(counts[bucket]);
        counts[bucket] = 0;
        if (!key || !count || (buckets && PyDict_SetItem(buckets, key, count) < 0)) Py_CLEAR(buckets);
        Py_XDECREF(key);
        Py_XDECREF(count);
    }
    return buckets ? Py_BuildValue("nLLLN", PyList_GET_SIZE(values), total, Py_MIN(low, high), high, buckets) : NULL;
}

/* ---- The module ---- */

static int find_slot(PyObject *cls, const char *name, Py_ssize_t *offset) {
    PyObject *slot = PyObject_GetAttrString(cls, name);
    if (!slot) return -1;
    if (Py_IS_TYPE(slot, &PyMemberDescr_Type))
        *offset = ((PyMemberDescrObject *)slot)->d_member->offset;
    else
        PyErr_Format(PyExc_TypeError, "%s is not in __slots__", name);
    Py_DECREF(slot);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *share(PyObject *module, PyObject *args, PyObject *given) {
    PyObject *value;
#define TAKE_SHARED(name) \
    if (given && (value = PyDict_GetItemString(given, #name))) Py_XSETREF(py_##name, Py_NewRef(value));
#define TAKE_SLOT(cls, name) \
    if (given && (value = PyDict_GetItemString(given, #cls)) && find_slot(value, #name, &cls##_##name) < 0) return NULL;
    SHARED(TAKE_SHARED) SLOTS(TAKE_SLOT)
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"enter", (PyCFunction)(void (*)(void))enter, METH_FASTCALL, NULL},
    {"leave", (PyCFunction)(void (*)(void))leave, METH_FASTCALL, NULL},
    {"fold_children", fold_children, METH_VARARGS, NULL},
    {"fold_roots", fold_roots, METH_VARARGS, NULL},
    {"summarize", summarize, METH_O, NULL},
    {"share", (PyCFunction)(void (*)(void))share, METH_VARARGS | METH_KEYWORDS, NULL},
    {NULL},
};
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "pipeinstr.record._native", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
#define INTERN(name) if (!(s_##name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    StepperType.tp_iternext = (iternextfunc)stepper_next;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &SpanType) < 0 || PyModule_AddType(module, &CurrentType) < 0
                   || PyModule_AddType(module, &StepperType) < 0))
        Py_CLEAR(module);
    return module;
}
