/* The compiled core. python_core.py is its twin, and explains what each function is for.
 *
 * It relies on the GIL. Wherever it calls Python, other threads and signal handlers may run timed code, so each
 * function first does all that may call Python, and then changes its spans in one go.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <frameobject.h>
#include <structmember.h>

#ifdef Py_GIL_DISABLED
#error "the compiled core needs the GIL"
#endif

#define FIELD(type, name, kind) {#name, kind, offsetof(type, name), 0, NULL}
#define FIXED(type, name, kind) {#name, kind, offsetof(type, name), READONLY, NULL}
#define METHOD(prefix, name, flags) {#name, (PyCFunction)(void (*)(void))prefix##_##name, flags, NULL}
#define DECLARE_OBJECT(name) PyObject *name;
#define VISIT_OBJECT(name) Py_VISIT(self->name);
#define CLEAR_OBJECT(name) Py_CLEAR(self->name);
#define GC_FUNCTIONS(type, prefix, objects) \
    static int prefix##_traverse(type *self, visitproc visit, void *arg) { objects(VISIT_OBJECT) return 0; } \
    static int prefix##_clear(type *self) { objects(CLEAR_OBJECT) return 0; }
#define DEALLOC(type, prefix) \
    static void prefix##_dealloc(type *self) { \
        PyObject_GC_UnTrack(self); \
        prefix##_clear(self); \
        Py_TYPE(self)->tp_free(self); \
    }
#define GC_TYPE(type, prefix, new) \
    PyVarObject_HEAD_INIT(NULL, 0) \
    .tp_name = "pipeinstr.record._core." #type, .tp_basicsize = sizeof(type), \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, \
    .tp_new = new, .tp_dealloc = (destructor)prefix##_dealloc, .tp_members = prefix##_fields, \
    .tp_traverse = (traverseproc)prefix##_traverse, .tp_clear = (inquiry)prefix##_clear
#define ASK(object, ...) PyObject_CallMethod((PyObject *)(object), __VA_ARGS__)
#define STORE(field, value) store((PyObject **)&(field), (PyObject *)(value))

static inline void store(PyObject **field, PyObject *value) {
    PyObject *old = *field;
    *field = Py_XNewRef(value);
    Py_XDECREF(old);
}

static int discard(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *none_unless(int status) { return status < 0 ? NULL : Py_NewRef(Py_None); }

/* C leaves a field NULL where Python stores None. */
static int is_set(void *field) { return field && field != Py_None; }

static PyObject *or_none(void *field) { return field ? field : Py_None; }

static int has_arguments(Py_ssize_t count, Py_ssize_t expected) {
    if (count != expected) PyErr_Format(PyExc_TypeError, "expected %zd arguments", expected);
    return count == expected;
}

/* An exception that waits while a span is put in order. A later one takes its place, since it may be Ctrl-C. */
typedef struct { PyObject *kind, *value, *traceback; } Raised;

static void hold(Raised *raised, int status) {
    if (status >= 0) return;
    Raised earlier = *raised;
    PyErr_Fetch(&raised->kind, &raised->value, &raised->traceback);
    Py_XDECREF(earlier.kind);
    Py_XDECREF(earlier.value);
    Py_XDECREF(earlier.traceback);
}

static int raise_held(Raised *raised) {
    if (!raised->kind) return 0;
    PyErr_Restore(raised->kind, raised->value, raised->traceback);
    return -1;
}

#include "_core_variable.h"
#include "_core_chunks.h"
#include "_core_rows.h"
#include "_core_types.h"
#include "_core_gaps.h"

/* ---- Small steps ---- */

static int read_clock(Core *core, int64_t *now) {
    if (core->clock_is_real) {
#if PY_VERSION_HEX >= 0x030D0000
        return PyTime_PerfCounter((PyTime_t *)now);
#else
        *now = _PyTime_GetPerfCounter();
        return 0;
#endif
    }
    PyObject *reading = PyObject_CallNoArgs(or_none(core->clock));
    *now = reading ? PyLong_AsLongLong(reading) : -1;
    Py_XDECREF(reading);
    return *now == -1 && PyErr_Occurred() ? -1 : 0;
}

static Span *current_of(Core *core) { return as_span(get_value(core->current)); }

static int set_current(Core *core, Span *span) { return set_value(core->current, or_none(span)); }

static Span *living(Span *span) {
    while (span && span->state == ENDED) span = span->left_out_of_order ? span->parent : NULL;
    return span;
}

static int is_within(Span *span, Span *ancestor) {
    while (span && span != ancestor) span = span->parent;
    return span != NULL;
}

static int how_it_ended(PyObject *error) {
    int is_normal = !is_set(error) || PyErr_GivenExceptionMatches(error, PyExc_StopIteration)
                    || PyErr_GivenExceptionMatches(error, PyExc_GeneratorExit)
                    || PyErr_GivenExceptionMatches(error, PyExc_StopAsyncIteration);
    return is_normal ? RETURNED : RAISED;
}

static int64_t advance(Span *span, int64_t now) {
    int64_t passed = now - span->mark;
    if (passed <= 0 || span->state != RUNNING) return Py_MAX(now, span->mark);
    if (!span->children.count) {
        span->own += passed;
        if (span->is_late) span->late += passed;
    } else if (!span->is_late) {
        span->overlap += (span->children.count - 1) * passed;
    }
    return span->mark = now;
}

/* ---- Settling ---- */

static int flush(Span *root) {
    if (add_pending(&root->buffer) < 0) return -1;
    condense(&root->buffer, root->buffer.resumed_at);
    root->is_partly_added = 1;
    return 0;
}

static int emit(Span *span, const Entry *entry) {
    Span *root = span->root ? span->root : span;
    if (root->state != RUNNING || root->root) return add_entry(*entry);
    if (push(&root->buffer, entry) < 0) return -1;
    if (root->buffer.size - root->buffer.added < max_pending) return 0;
    Py_INCREF(root);
    int status = flush(root);
    Py_DECREF(root);
    return status;
}

/* Ends the iteration that is the first `count` entries of the buffer. */
static int end_iteration(Span *span, Py_ssize_t count) {
    Core *core = span->site->core;
    Path *path = (Path *)Py_NewRef(span->iteration_path);
    long long start = span->iteration_start, took = span->iteration_ns;
    uint64_t mixed = core->random += 0x9E3779B97F4A7C15u; /* SplitMix64 */
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9u;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBu;
    long long key = (mixed ^ mixed >> 31) >> (64 - key_bits);
    int is_slow = took > path->slow_bar, is_kept = is_slow || key < path->key_bar;
    PyObject *words = is_kept ? describe(&span->buffer, 0, count, start, is_slow || key < path->timeline_bar) : NULL;
    drop_first(&span->buffer, Py_MIN(count, span->buffer.size));
    int failed = (is_kept && !words) || add_entry((Entry){.home = path, .value = took, .flags = ENDS_ITERATION}) < 0
                 || (is_kept && discard(ASK(path, "keep_iteration", "LLLO", key, start, took, words)) < 0);
    Py_XDECREF(words);
    Py_DECREF(path);
    return -failed;
}

static int end_last_iteration(Span *span) {
    if (!span->iteration_path) return 0;
    Buffer *buffer = &span->buffer;
    int runs_on = span->state == RUNNING && !span->root; /* in another phase, which gets this resume */
    if (!runs_on && add_pending(buffer) < 0) return -1;
    if (!span->iteration_path) return 0;
    span->iteration_ns += span->resume_ns;
    int status = end_iteration(span, runs_on ? buffer->resumed_at : buffer->size);
    if (!runs_on) empty_buffer(buffer);
    Py_CLEAR(span->iteration_path);
    span->iteration_ns = span->resume_ns = span->may_open_iteration = 0;
    return status;
}

static int end_resume(Span *root, int how) {
    Buffer *buffer = &root->buffer;
    if (add_pending(buffer) < 0) return -1;
    if (how == PAUSED || !root->iteration_path) {
        if (buffer->size - buffer->condensed >= max_pending) condense(buffer, buffer->resumed_at);
        return 0;
    }
    if (root->may_open_iteration && root->ran_operation) {
        if (how == YIELDED) {
            if (end_iteration(root, buffer->resumed_at) < 0) return -1;
            root->iteration_start = root->resume_start;
            root->iteration_ns = 0;
            if (add_entry((Entry){.path = root->iteration_path, .flags = OPENS_ITERATION}) < 0) return -1;
        } else if (root->has_yielded) {
            PyObject *words = describe(buffer, buffer->resumed_at, buffer->size, 0, 0);
            if (!words || discard(ASK(root->path, "ran_after_last_yield", "(N)", words)) < 0) return -1;
        }
    }
    root->iteration_ns += root->resume_ns;
    root->resume_ns = root->ran_operation = 0;
    root->may_open_iteration = how != CREATED;
    if (buffer->size - buffer->condensed >= max_pending && buffer->added == buffer->size) condense(buffer, 0);
    buffer->resumed_at = buffer->size;
    return 0;
}

static void count_in(Span *span, Path *path, Entry *entry) {
    if (!span->home) {
        span->home = (Path *)Py_NewRef(path);
        entry->flags |= COUNTS;
    }
    entry->home = span->home;
    entry->items = span->items - span->items_counted;
    span->items_counted = span->items;
    if (span->is_stream) entry->flags |= IS_STREAM;
}

static int next_item_flag(Span *span) {
    int flag = span->has_yielded ? YIELDS_AGAIN : YIELDS_FIRST;
    span->has_yielded = 1;
    return flag | IS_STREAM;
}

static int close_call(Span *span, int how) {
    Path *last = span->settled_at;
    if (!last) return 0;
    Entry entry = {.value = span->elapsed, .flags = ENDS | (how == RAISED ? FAILED : 0)};
    count_in(span, last, &entry);
    span->home = span->settled_at = NULL;
    span->elapsed = span->since_yield = 0;
    if (!span->is_stream) span->items_counted = 0;
    int failed = add_entry(entry) < 0 || end_last_iteration(span) < 0;
    Py_DECREF(entry.home);
    Py_DECREF(last);
    return -failed;
}

static int close_if_moved(Span *span) {
    return span->settled_at && span->settled_at->tree != span->path->tree ? close_call(span, RETURNED) : 0;
}

static Entry settle(Span *span, int64_t now, int how) {
    Entry entry = {span->path, NULL, span->start, now, now - span->settled_until, span->own, span->late, span->overlap,
                   0, 0, span->thread, how == CUT ? 0 : IS_EVENT};
    span->own = span->late = span->overlap = 0;
    span->settled_until = now;
    span->elapsed += entry.took;
    span->since_yield = how == CREATED ? 0 : span->since_yield + entry.took;
    if (how != CREATED) count_in(span, span->path, &entry);
    if (how == YIELDED) {
        entry.flags |= next_item_flag(span);
        entry.value = span->since_yield;
        span->since_yield = 0;
    }
    if (how == RETURNED || how == RAISED) {
        entry.flags |= ENDS | (how == RAISED ? FAILED : 0);
        entry.value = span->elapsed;
        Py_CLEAR(span->settled_at);
    } else if (span->settled_at != span->path) {
        STORE(span->settled_at, span->path);
    }
    if (!span->root) {
        entry.flags |= OUTERMOST;
        span->resume_ns += entry.took;
        if (!span->iteration_path) {
            span->iteration_path = (Path *)Py_NewRef(span->path);
            span->iteration_start = span->resume_start;
            entry.flags |= OPENS_ITERATION;
        }
    }
    return entry;
}

/* ---- Starting and stopping ---- */

/* The parent path of an outermost call. */
static PyObject *find_top(Span *span, int *asked) {
    Core *core = span->site->core;
    if (*core->reset_flag || core->is_resetting) {
        *asked = 1;
        if (discard(ASK(core, "look_for_reset", NULL)) < 0) return NULL;
    }
    if (is_set(core->locator) && !span->site->is_request) {
        *asked = 1;
        STORE(core->latest_outermost, span->site);
        if (locate(span) < 0) return NULL;
    }
    PyObject *top = span->call_site ? span->call_site->usual_top : core->usual_top;
    if (is_set(top)) return Py_NewRef(top);
    *asked = 1;
    return ASK(core, "choose_top", "O", span);
}

/* 1 if the span has its path, 0 if it is not to be timed here. `*asked` is set if that took more than a moment. */
static int place(Span *span, Span *parent, int *asked) {
    Site *site = span->site;
    Core *core = site->core;
    if (!parent && site->needs_parent) return 0;
    STORE(span->parent, parent);
    PyObject *under = parent ? Py_NewRef(parent->path) : find_top(span, asked);
    if (!under) return -1;
    PyObject *path = under == site->last_under ? Py_NewRef(site->last_path) : NULL;
    if (!path && !(path = Py_XNewRef(PyDict_GetItem(((Path *)under)->children, or_none(site->key))))) {
        *asked = 1;
        path = ASK(core, "new_path", "OO", under, span);
    }
    int placed = path ? path != Py_None : -1;
    if (placed > 0) {
        STORE(span->path, path);
        STORE(*(parent ? &parent->last_child : &((Path *)under)->last_child), path);
    }
    if (placed >= 0 && under != site->last_under) {
        STORE(site->last_path, path);
        STORE(site->last_under, under);
    }
    if (placed > 0 && !parent && span->timeline && claim_timeline(span) < 0) placed = -1;
    if (placed <= 0) Py_CLEAR(span->timeline);
    Py_XDECREF(path);
    Py_DECREF(under);
    return placed;
}

static void tally(Span *root) {
    if (root->tally) return;
    Path *path = root->tally = (Path *)Py_NewRef(tally_of(root->path));
    if (++path->running > path->peak_running) path->peak_running = path->running;
}

static void untally(Span *root) {
    if (root->tally) root->tally->running--;
    Py_CLEAR(root->tally);
}

static int tell_of_stop(Span *span, int how, int64_t now) {
    return is_set(span->listener) ? discard(ASK(span->listener, "stops", "OiL", span, how, (long long)now)) : 0;
}

static int start(Span *span, int64_t now, int asked, int carries_on) {
    Core *core = span->site->core;
    Span *parent = span->parent;
    STORE(span->root, parent && parent->root ? parent->root : parent);
    if (asked) {
        int64_t asked_at = now;
        if (read_clock(core, &now) < 0) return -1;
        exclude(core, parent, span->timeline, asked_at, now);
    }
    if (core->watching && !span->is_passive && (discard(ASK(core, "before_call", "O", span)) < 0 || read_clock(core, &now) < 0))
        return -1;
    if (span->state == RUNNING || span->state == ENDED) return 0;
    now = Py_MAX(now, span->mark);
    if (parent) {
        now = advance(parent, now);
        link_span(&parent->children, span);
        span->root->ran_operation |= !carries_on;
    } else {
        link_span(&core->running, span);
        if (core->running_count) *core->running_count = core->running.count;
        if (span->timeline) close_gap(span->timeline, span, now);
        if (core->running.count > core->peak_concurrency) core->peak_concurrency = core->running.count, core->has_news = 1;
        if (core->running.count > 1) tally(core->running.first), tally(span);
        if (!carries_on) span->resume_start = now;
        if (!carries_on && span->may_open_iteration) Py_CLEAR(span->last_child);
    }
    span->is_late = parent && (parent->is_late || parent->state != RUNNING);
    span->is_in_consumer = parent && (parent->is_in_consumer || is_set(parent->feeders));
    span->start = span->mark = span->settled_until = now;
    span->thread = PyThread_get_thread_ident();
    span->state = RUNNING;
    if (!span->is_passive && set_current(core, span) < 0) return -1;
    if (parent && is_set(parent->listener) && discard(ASK(parent->listener, "child_starts", "OL", span, (long long)now)) < 0)
        return -1;
    return span->children.count ? discard(ASK(core, "settle_children", "OLO", span, (long long)now, Py_False)) : 0;
}

/* What follows the end of an outermost call, or of one that a probe was told of. */
static int finish_stopping(Span *span, Span *parent, int64_t end) {
    Core *core = span->site->core;
    Raised raised = {0};
    Timeline *timeline = span->timeline;
    span->timeline = NULL;
    Py_XINCREF(parent);
    if (!parent && core->running_count) *core->running_count = core->running.count;
    if (timeline) hold(&raised, open_next_gap(timeline, span, end));
    Py_CLEAR(span->call_site);
    if (core->has_news) hold(&raised, discard(ASK(core, "publish", "O", parent ? Py_False : Py_True)));
    if (timeline || parent) {
        int64_t now;
        int status = read_clock(core, &now);
        hold(&raised, status);
        if (status == 0) exclude(core, parent, timeline, end, now);
    }
    Py_XDECREF(parent);
    Py_XDECREF(timeline);
    return raise_held(&raised);
}

/* `*now` is moved on if a probe waited. Whatever is raised on the way, the span is stopped. */
static int stop(Span *span, int how, int64_t *now) {
    Core *core = span->site->core;
    int ends = how == RETURNED || how == RAISED;
    Raised raised = {0};
    if (span->state != RUNNING) {
        if (!ends || span->state == ENDED) return 0;
        span->state = ENDED;
        return close_call(span, how) < 0 ? -1 : tell_of_stop(span, how, *now);
    }
    int is_watched = (core->watching || *now >= core->watch_at) && !span->is_passive;
    if (is_watched) {
        PyObject *later = ASK(core, "after_call", "OLii", span, (long long)*now, ends, how == RAISED);
        if (later) *now = PyLong_AsLongLong(later);
        hold(&raised, discard(later));
    }
    hold(&raised, tell_of_stop(span, how, *now));
    hold(&raised, close_if_moved(span));
    if (span->children.count)
        hold(&raised, discard(ASK(core, "settle_children", "OLO", span, (long long)*now, Py_True)));
    if (span->state != RUNNING) return raise_held(&raised);

    Span *parent = span->parent;
    int64_t end = advance(span, parent ? Py_MAX(*now, parent->mark) : *now);
    if (parent) advance(parent, end);
    Entry entry = settle(span, end, how);
    span->state = ends ? ENDED : SUSPENDED;
    unlink_span(parent ? &parent->children : &core->running, span);
    untally(span);
    hold(&raised, parent ? emit(span, &entry) : push(&span->buffer, &entry));
    if (!parent) hold(&raised, end_resume(span, how));
    if (ends) hold(&raised, end_last_iteration(span));
    if (!parent || is_watched) hold(&raised, finish_stopping(span, parent, end));
    return raise_held(&raised);
}

/* `is_here` says that the current span is this one's to give back. */
static int end_call(Span *span, int how, int is_here) {
    Core *core = span->site->core;
    Raised raised = {0};
    int64_t now;
    int status = read_clock(core, &now);
    hold(&raised, status);
    if (status < 0) now = span->mark;
    span->token = NULL;
    if (is_here)
        hold(&raised, set_current(core, span->parent));
    else
        span->left_out_of_order = 1;
    hold(&raised, stop(span, how, &now));
    return raise_held(&raised);
}

/* ---- Generators ---- */

static int pause_spans(Span *innermost, Span *outermost, int stops_outermost, int64_t *now) {
    Raised raised = {0};
    Span *span = (Span *)Py_NewRef(innermost), *inner = NULL;
    while (span) {
        if (span->state == RUNNING) {
            STORE(span->paused_inside, inner);
            if (span != outermost || stops_outermost) hold(&raised, stop(span, PAUSED, now));
            STORE(inner, span);
        }
        STORE(span, span == outermost ? NULL : span->parent);
    }
    Py_XDECREF(inner);
    return raise_held(&raised);
}

/* Takes over the reference to `span`. */
static int carry_on(Span *span, Span *parent, int64_t now) {
    int status = 0;
    Py_XINCREF(parent);
    while (span && status >= 0) {
        int asked = 0;
        if (span->state == SUSPENDED && (status = place(span, parent, &asked)) > 0) {
            status = start(span, now, asked, 1);
            STORE(parent, span);
        }
        Span *inner = span->paused_inside;
        span->paused_inside = NULL;
        Py_SETREF(span, inner);
    }
    Py_XDECREF(span);
    Py_XDECREF(parent);
    return status < 0 ? -1 : 0;
}

static int carry_on_consumer(Span *span, int64_t now) {
    Span *consumer = span->waiting_consumer;
    span->waiting_consumer = NULL;
    return consumer ? carry_on(consumer, living(consumer->parent), now) : 0;
}

static int resume_under(Span *span, Span *parent, int64_t now, int asked) {
    if (parent != span->parent && is_within(parent, span)) return 0;
    int placed = place(span, parent, &asked);
    if (placed <= 0) return placed;
    if (start(span, now, asked, 0) < 0) return -1;
    Span *inner = span->paused_inside;
    span->paused_inside = NULL;
    return inner && carry_on(inner, span, now) < 0 ? -1 : 1;
}

static int resume(Span *span, void *token, int is_async) {
    Core *core = span->site->core;
    int64_t now;
    if (core->paused || span->token || span->state == RUNNING || span->state == ENDED) return 0;
    span->token = token;
    if (read_clock(core, &now) < 0) return -1;
    Span *parent = (Span *)Py_XNewRef(living(current_of(core))), *consumer = NULL;
    int asked = 0, status = 0;
    if (parent && (parent->is_in_consumer || is_set(parent->feeders))) {
        int is_known = !is_async && span->feeds == (PyObject *)parent && !parent->is_in_consumer
                       && parent->state == RUNNING && parent->thread == PyThread_get_thread_ident();
        PyObject *found = is_known ? Py_NewRef(parent) : ASK(core, "find_consumer", "OO", span, parent);
        asked = !is_known;
        status = found ? 0 : -1;
        consumer = (Span *)Py_XNewRef(as_span(found));
        Py_XDECREF(found);
    }
    if (consumer) {
        Py_XSETREF(span->waiting_consumer, consumer);
        status = pause_spans(parent, consumer, 1, &now);
        STORE(parent, living(consumer->parent));
    }
    if (status == 0) status = resume_under(span, parent, now, asked);
    if (status == 0 && (status = carry_on_consumer(span, now)) == 0) span->token = NULL;
    Py_XDECREF(parent);
    return status < 0 ? -1 : 0;
}

static int suspend(Span *span, void *token, int how) {
    Core *core = span->site->core;
    if (span->token != token) return 0;
    Raised raised = {0};
    int64_t now;
    int status = read_clock(core, &now);
    hold(&raised, status);
    if (status < 0) now = span->mark;
    span->token = NULL;
    Span *current = current_of(core);
    int is_here = span->state != RUNNING || is_within(current, span);
    if (is_here && span->state == RUNNING) {
        if (current != span) hold(&raised, pause_spans(current, span, 0, &now));
        if (!span->waiting_consumer) hold(&raised, set_current(core, span->parent));
    }
    hold(&raised, stop(span, how, &now));
    if (is_here) hold(&raised, carry_on_consumer(span, now));
    return raise_held(&raised);
}

static PyObject *stepper_next(Stepper *self) {
    Span *span = as_span(self->span);
    if (!span || !PyIter_Check(or_none(self->iterator))) return PyErr_Format(PyExc_TypeError, "not an iterator");
    if (span->token) return Py_TYPE(self->iterator)->tp_iternext(self->iterator); /* greenlets share stack addresses */
    Raised raised = {0};
    PyObject *item = resume(span, &raised, 0) < 0 ? NULL : Py_TYPE(self->iterator)->tp_iternext(self->iterator);
    hold(&raised, item ? 0 : -1);
    int status = suspend(span, &raised, item ? YIELDED : how_it_ended(raised.kind));
    hold(&raised, status);
    if (raise_held(&raised) < 0) Py_CLEAR(item);
    return item;
}

/* ---- What wrappers call ---- */

/* A new span for a call of `site`, or None. */
static PyObject *open_span(Site *site, Span *parent, PyObject *args, PyObject *kwargs, int *asked) {
    PyObject *first = PyTuple_GET_SIZE(args) ? PyTuple_GET_ITEM(args, 0) : NULL, *chosen = NULL;
    if (!is_set(site->route)) {
        chosen = Py_NewRef(site);
    } else if (!first || !is_set(site->by_class)
               || !(chosen = Py_XNewRef(PyDict_GetItem(site->by_class, (PyObject *)Py_TYPE(first))))) {
        *asked = 1;
        if (!is_set(chosen = PyObject_CallFunctionObjArgs(site->route, args, kwargs, NULL))) return chosen;
    }
    site = (Site *)chosen;
    int is_super_call = is_set(site->method) && parent && parent->site->method == site->method && parent->instance == first;
    Span *span = is_super_call ? NULL : new_span(site);
    if (span) span->instance = first;
    Py_DECREF(chosen);
    return is_super_call ? Py_NewRef(Py_None) : (PyObject *)span;
}

static int look_at_arguments(Span *span, PyObject *args, PyObject *kwargs, int *asked) {
    Site *site = span->site;
    span->items = site->items;
    if (is_set(site->items_function)) {
        *asked = 1;
        PyObject *items = PyObject_Call(site->items_function, args, kwargs);
        int overflow = 1;
        long whole = items && PyLong_CheckExact(items) ? PyLong_AsLongAndOverflow(items, &overflow) : -1;
        if (whole >= 0 && whole <= INT_MAX) {
            span->items = whole;
            Py_DECREF(items);
        } else {
            Raised raised = {0};
            hold(&raised, items ? 0 : -1);
            PyErr_NormalizeException(&raised.kind, &raised.value, &raised.traceback);
            if (raised.traceback) PyException_SetTraceback(raised.value, raised.traceback);
            PyObject *done = ASK(site, "take_items", "OOO", span, or_none(items), or_none(raised.value));
            Py_XDECREF(items);
            Py_XDECREF(raised.kind);
            Py_XDECREF(raised.value);
            Py_XDECREF(raised.traceback);
            if (discard(done) < 0) return -1;
        }
    }
    if (!is_set(site->prepare)) return 0;
    *asked = 1;
    return discard(PyObject_CallFunctionObjArgs(site->prepare, span, args, kwargs, NULL));
}

static PyObject *enter(Site *site, PyObject *args, PyObject *kwargs, void *token) {
    Core *core = site->core;
    int64_t now;
    int asked = 0;
    if (core->paused) Py_RETURN_NONE;
    if (read_clock(core, &now) < 0) return NULL;
    if (now >= core->check_tracing_at) {
        PyObject *is_traced = ASK(core, "is_traced", "OL", site, (long long)now);
        if (discard(is_traced) < 0 || is_traced == Py_True) return none_unless(is_traced ? 0 : -1);
        asked = 1;
    }
    Span *parent = (Span *)Py_XNewRef(living(current_of(core)));
    PyObject *result = open_span(site, parent, args, kwargs, &asked);
    Span *span = as_span(result);
    int placed = span ? place(span, parent, &asked) : 0;
    Py_XDECREF(parent);
    if (!span) return result;
    span->token = token;
    if (placed > 0 && look_at_arguments(span, args, kwargs, &asked) == 0 && start(span, now, asked, 0) == 0) return result;
    Py_DECREF(span);
    return placed ? NULL : Py_NewRef(Py_None);
}

static int is_call_of(Site *site, PyObject *args, PyObject *kwargs) {
    int fits = site->core && PyTuple_Check(args) && PyDict_Check(kwargs);
    if (!fits) PyErr_SetString(PyExc_TypeError, "expected a tuple and a dict");
    return fits;
}

static PyObject *site_enter(Site *self, PyObject *const *args, Py_ssize_t count) {
    return has_arguments(count, 2) && is_call_of(self, args[0], args[1]) ? enter(self, args[0], args[1], args[1]) : NULL;
}

static PyObject *site_open(Site *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2) || !is_call_of(self, args[0], args[1])) return NULL;
    int asked;
    Span *parent = (Span *)Py_XNewRef(living(current_of(self->core)));
    PyObject *result = open_span(self, parent, args[0], args[1], &asked);
    Span *span = as_span(result);
    if (span) STORE(span->parent, parent);
    if (span && look_at_arguments(span, args[0], args[1], &asked) < 0) Py_CLEAR(result);
    Py_XDECREF(parent);
    return result;
}

static PyObject *site_new_span(Site *self, PyObject *unused) { return (PyObject *)new_span(self); }

static int may_be_lazy(PyObject *result) {
    PyTypeObject *type = Py_TYPE(result);
    return PyIter_Check(result) || type == &PyCoro_Type || (type->tp_as_async && type->tp_as_async->am_anext);
}

static PyObject *site_leave(Site *self, PyObject *const *args, Py_ssize_t count) {
    Span *span = has_arguments(count, 4) ? expect_span(args[0]) : NULL;
    if (!span) return NULL;
    int asks = span->site->sees_results || may_be_lazy(args[1]);
    PyObject *result = asks ? ASK(span->site, "take_result", "OOOO", span, args[1], args[2], args[3]) : Py_NewRef(args[1]);
    if (result && end_call(span, span->goes_on ? CREATED : RETURNED, 1) < 0) Py_CLEAR(result);
    return result;
}

static PyObject *site_end(Site *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 3)) return NULL;
    Span *current = current_of(self->core), *span = as_span(args[0]);
    if (!span)
        for (span = current; span && span->token != args[1];) span = span->parent;
    if (!span || span->token != args[1]) Py_RETURN_NONE;
    Py_INCREF(span);
    int status = end_call(span, how_it_ended(args[2]), is_within(current, span));
    Py_DECREF(span);
    return none_unless(status);
}

static PyObject *block_again(Block *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 3)) return NULL;
    if (!PyFrame_Check(args[0]) || args[1] != self->stage || args[2] != self->items) Py_RETURN_NONE;
    PyFrameObject *caller = (PyFrameObject *)args[0];
    PyObject *code = (PyObject *)PyFrame_GetCode(caller);
    Py_DECREF(code);
    if (code != self->code || offset_of(caller) != self->offset) Py_RETURN_NONE;
    int is_free = !self->span && !self->untimed && !self->more_spans;
    return is_free ? Py_NewRef(self) : PyObject_CallOneArg((PyObject *)Py_TYPE(self), (PyObject *)self->site);
}

static PyObject *block_enter(Block *self, PyObject *unused) {
    PyObject *span = enter(self->site, no_args, no_kwargs, NULL);
    if (!span) return NULL;
    int status = 0;
    if (span == Py_None)
        self->untimed++;
    else if (!self->span)
        self->span = Py_NewRef(span);
    else if (self->more_spans || (self->more_spans = PyList_New(0)))
        status = PyList_Append(self->more_spans, span);
    else
        status = -1;
    Py_DECREF(span);
    return none_unless(status);
}

/* Takes out the current span if the block opened it, or else the latest that it opened. */
static PyObject *take_own_span(Block *self, Span *current) {
    Py_ssize_t size = self->more_spans ? PyList_GET_SIZE(self->more_spans) : 0, at = size - 1;
    PyObject *span = self->span;
    if (!size || (span && span == (PyObject *)current)) return self->span = NULL, span;
    while (at >= 0 && PyList_GET_ITEM(self->more_spans, at) != (PyObject *)current) at--;
    if (at < 0) at = size - 1;
    span = Py_NewRef(PyList_GET_ITEM(self->more_spans, at));
    PySequence_DelItem(self->more_spans, at);
    if (size == 1) Py_CLEAR(self->more_spans);
    return span;
}

static PyObject *block_exit(Block *self, PyObject *const *args, Py_ssize_t count) {
    if (self->untimed) return self->untimed--, Py_NewRef(Py_None);
    Span *current = living(current_of(self->site->core)), *span = (Span *)take_own_span(self, current);
    int status = span ? end_call(span, how_it_ended(count ? args[0] : NULL), span == current) : 0;
    Py_XDECREF(span);
    return none_unless(status);
}

static PyObject *core_count(Core *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    Span *span = (Span *)Py_XNewRef(self->paused ? NULL : living(current_of(self)));
    PyObject *counter = NULL, *checked = NULL;
    double amount = PyLong_CheckExact(args[1]) ? PyLong_AsDouble(args[1]) : HUGE_VAL;
    if (amount == -1) PyErr_Clear(), amount = HUGE_VAL;
    Path *path = !span ? NULL : span->home && span->home->tree == span->path->tree ? span->home : span->path;
    if (path && PyUnicode_CheckExact(args[0]) && fabs(amount) <= INT_MAX) counter = PyDict_GetItem(path->counters, args[0]);
    if (!counter && (checked = ASK(self, "find_counter", "OOO", or_none(path), args[0], args[1])))
        PyArg_ParseTuple(checked, "Od", &counter, &amount);
    int status = !counter ? -1 : counter == Py_None ? 0
                 : emit(span, &(Entry){.home = (Path *)counter, .items = amount, .flags = COUNTS});
    Py_XDECREF(checked);
    Py_XDECREF(span);
    return none_unless(status);
}

static PyObject *span_resume(Span *self, PyObject *token) { return none_unless(resume(self, token, 1)); }

static PyObject *span_suspend(Span *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 3)) return NULL;
    return none_unless(suspend(self, args[0], args[1] == Py_True ? YIELDED : how_it_ended(args[2])));
}

static PyObject *span_add_item(Span *self, PyObject *wait) {
    Entry entry = {.value = PyLong_AsLongLong(wait)};
    if (PyErr_Occurred() || !self->path || entry.value < 0) return none_unless(PyErr_Occurred() ? -1 : 0);
    entry.home = self->home ? self->home : self->path;
    entry.flags = next_item_flag(self);
    return none_unless(emit(self, &entry));
}

/* ---- Passive spans ---- */

static PyObject *span_begin(Span *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 3)) return NULL;
    Span *parent = as_span(args[0]);
    int64_t now = PyLong_AsLongLong(args[2]);
    if (PyErr_Occurred()) return NULL;
    if (!PyObject_TypeCheck(args[1], &PathType)) return PyErr_Format(PyExc_TypeError, "expected a path");
    if ((parent && parent->state != RUNNING) || self->state == RUNNING || self->state == ENDED) Py_RETURN_FALSE;
    self->is_passive = 1;
    Py_CLEAR(self->timeline);
    STORE(self->path, args[1]);
    if (parent) STORE(parent->last_child, args[1]);
    STORE(self->parent, parent);
    return start(self, now, 0, 0) < 0 ? NULL : Py_NewRef(Py_True);
}

static PyObject *span_finish(Span *self, PyObject *args) {
    int how;
    long long reading;
    if (!PyArg_ParseTuple(args, "iL", &how, &reading)) return NULL;
    int64_t now = reading;
    return none_unless(stop(self, how, &now));
}

/* ---- What the recorder calls ---- */

static PyObject *span_cut(Span *self, PyObject *reading) {
    int64_t now = PyLong_AsLongLong(reading);
    if (PyErr_Occurred() || (self->state == RUNNING && close_if_moved(self) < 0)) return NULL;
    if (self->state != RUNNING) Py_RETURN_NONE;
    Entry entry = settle(self, advance(self, now), CUT);
    return none_unless(emit(self, &entry));
}

static PyObject *span_flush(Span *self, PyObject *unused) { return none_unless(flush(self)); }

static PyObject *span_close(Span *self, PyObject *unused) {
    int64_t now = self->mark;
    return none_unless(stop(self, RETURNED, &now));
}

static PyObject *span_forget(Span *self, PyObject *unused) {
    empty_buffer(&self->buffer);
    Py_CLEAR(self->home);
    Py_CLEAR(self->settled_at);
    Py_CLEAR(self->iteration_path);
    self->elapsed = self->since_yield = self->iteration_ns = self->resume_ns = 0;
    self->may_open_iteration = self->is_partly_added = 0;
    self->start = self->resume_start = self->mark;
    if (!self->is_stream) self->items_counted = 0;
    Py_RETURN_NONE;
}

static PyObject *span_drop(Span *self, PyObject *unused) {
    if (self->state == RUNNING) unlink_span(self->parent ? &self->parent->children : &self->site->core->running, self);
    untally(self);
    self->state = ENDED;
    return span_forget(self, NULL);
}

static PyObject *span_move(Span *self, PyObject *path) {
    if (!PyObject_TypeCheck(path, &PathType)) return PyErr_Format(PyExc_TypeError, "expected a path");
    STORE(self->path, path);
    if (self->tally) untally(self), tally(self);
    STORE(self->root, self->parent && self->parent->root ? self->parent->root : self->parent);
    Py_RETURN_NONE;
}

static int refile_path(Span *span, Py_ssize_t at, int is_home, PyObject *twin_of) {
    Path *path = is_home ? span->buffer.entries[at].home : span->buffer.entries[at].path;
    if (!path) return 0;
    Py_INCREF(path);
    PyObject *twin = PyObject_CallOneArg(twin_of, (PyObject *)path);
    if (twin && PyObject_TypeCheck(twin, &PathType) && at < span->buffer.size) { /* Python may have emptied the buffer */
        Path **field = is_home ? &span->buffer.entries[at].home : &span->buffer.entries[at].path;
        if (*field == path) STORE(*field, twin);
    }
    Py_DECREF(path);
    return discard(twin);
}

static PyObject *span_refile(Span *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    if (!PyObject_TypeCheck(args[0], &SiteType)) return PyErr_Format(PyExc_TypeError, "expected a site");
    STORE(self->site, args[0]);
    for (Py_ssize_t at = self->buffer.added; at < self->buffer.size; at++)
        if (refile_path(self, at, 0, args[1]) < 0 || (at < self->buffer.size && refile_path(self, at, 1, args[1]) < 0))
            return NULL;
    Py_RETURN_NONE;
}

static PyObject *span_excuse(Span *self, PyObject *is_excused) {
    Buffer *buffer = &self->buffer;
    /* Python may empty the buffer, so its bounds are read again after each question. */
    for (Py_ssize_t at = buffer->size - 1; at >= buffer->added && at < buffer->size; at--) {
        Path *home = buffer->entries[at].home;
        if (!(buffer->entries[at].flags & FAILED) || !home) continue;
        Py_INCREF(home);
        PyObject *answer = PyObject_CallOneArg(is_excused, (PyObject *)home);
        if (answer == Py_True && at < buffer->size && buffer->entries[at].home == home) buffer->entries[at].flags &= ~FAILED;
        Py_DECREF(home);
        if (!answer) return NULL;
        Py_DECREF(answer);
    }
    Py_RETURN_NONE;
}

static PyObject *span_open_iteration(Span *self, PyObject *unused) {
    if (!self->iteration_path) Py_RETURN_NONE;
    long long start = self->iteration_start, took = self->iteration_ns + self->resume_ns;
    PyObject *path = Py_NewRef(self->iteration_path);
    return Py_BuildValue("NLLN", path, start, took, describe(&self->buffer, 0, self->buffer.added, start, 1));
}

static PyObject *span_running_children(Span *self, PyObject *unused) { return as_list(&self->children); }

static PyObject *core_running_outermost(Core *self, PyObject *unused) { return as_list(&self->running); }

static PyObject *core_current_span(Core *self, PyObject *unused) { return Py_NewRef(or_none(living(current_of(self)))); }

static PyObject *core_drain(Core *self, PyObject *unused) { Py_RETURN_NONE; }

static PyObject *core_seed(Core *self, PyObject *seed) {
    self->random = PyLong_AsUnsignedLongLongMask(seed);
    return none_unless(PyErr_Occurred() ? -1 : 0);
}

static PyObject *core_share_memory(Core *self, PyObject *memory) {
    Py_buffer view;
    if (PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE) < 0) return NULL;
    self->reset_flag = view.buf;
    self->running_count = view.len == CHUNK_BYTES ? (int64_t *)((char *)view.buf + CHUNK_BYTES) - 1 : NULL;
    PyBuffer_Release(&view);
    STORE(self->shared_memory, memory);
    Py_RETURN_NONE;
}

static PyObject *core_exclude(Core *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    int64_t from = PyLong_AsLongLong(args[1]), now;
    if (PyErr_Occurred() || read_clock(self, &now) < 0) return NULL;
    Timeline *timeline = PyObject_TypeCheck(args[0], &TimelineType) ? (Timeline *)args[0] : NULL;
    exclude(self, living(current_of(self)), timeline, from, now);
    Py_RETURN_NONE;
}

static PyObject *core_find_top(Core *self, PyObject *span) {
    int asked;
    return expect_span(span) ? find_top((Span *)span, &asked) : NULL;
}

static PyObject *span_own_until(Span *self, PyObject *reading) {
    int64_t passed = PyLong_AsLongLong(reading) - self->mark;
    if (PyErr_Occurred()) return NULL;
    return PyLong_FromLongLong(self->own + (self->state == RUNNING && !self->children.count ? Py_MAX(passed, 0) : 0));
}

/* ---- The module ---- */

static PyMethodDef core_methods[] = {
    METHOD(core, count, METH_FASTCALL), METHOD(core, current_span, METH_NOARGS), METHOD(core, drain, METH_NOARGS),
    METHOD(core, running_outermost, METH_NOARGS), METHOD(core, seed, METH_O), METHOD(core, share_memory, METH_O),
    METHOD(core, exclude, METH_FASTCALL), METHOD(core, find_top, METH_O),
    {NULL},
};
static PyMethodDef site_methods[] = {
    METHOD(site, enter, METH_FASTCALL), METHOD(site, leave, METH_FASTCALL), METHOD(site, end, METH_FASTCALL),
    METHOD(site, open, METH_FASTCALL), METHOD(site, new_span, METH_NOARGS),
    {NULL},
};
static PyMethodDef span_methods[] = {
    METHOD(span, resume, METH_O), METHOD(span, suspend, METH_FASTCALL), METHOD(span, add_item, METH_O),
    METHOD(span, cut, METH_O), METHOD(span, flush, METH_NOARGS), METHOD(span, close, METH_NOARGS),
    METHOD(span, forget, METH_NOARGS), METHOD(span, drop, METH_NOARGS), METHOD(span, move, METH_O),
    METHOD(span, open_iteration, METH_NOARGS), METHOD(span, running_children, METH_NOARGS),
    METHOD(span, begin, METH_FASTCALL), METHOD(span, finish, METH_VARARGS),
    METHOD(span, refile, METH_FASTCALL), METHOD(span, excuse, METH_O), METHOD(span, own_until, METH_O),
    {NULL},
};
static PyMethodDef block_methods[] = {
    METHOD(block, again, METH_FASTCALL),
    {"__enter__", (PyCFunction)block_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))block_exit, METH_FASTCALL, NULL},
    {NULL},
};

static PyObject *module_configure(PyObject *module, PyObject *args) {
    static PyObject *collected_at_owner;
    PyObject *given, *latest_collection, *mark;
    if (!PyArg_ParseTuple(args, "O!O!Opiiii", &PyDict_Type, &given, &PyMemoryView_Type, &latest_collection, &mark,
                          &may_change_in_place, &max_events, &max_pending, &latest_calls, &key_bits))
        return NULL;
    STORE(collecting, given);
    STORE(frame_mark, mark);
    STORE(collected_at_owner, latest_collection);
    collected_at = PyMemoryView_GET_BUFFER(latest_collection)->buf;
    Py_RETURN_NONE;
}

static int module_exec(PyObject *module) {
    /* The types and settings are static, so they can serve one interpreter only. */
    if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
        PyErr_SetString(PyExc_ImportError, "the compiled core serves the main interpreter only");
        return -1;
    }
    CoreType.tp_methods = core_methods;
    SiteType.tp_methods = site_methods;
    SpanType.tp_methods = span_methods;
    BlockType.tp_methods = block_methods;
    StepperType.tp_iternext = (iternextfunc)stepper_next;
    PyTypeObject *types[] = {&VariableType, &PathType, &CoreType, &SiteType, &SpanType, &BlockType, &StepperType,
                             &TimelineType};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(types); at++)
        if (PyModule_AddType(module, types[at]) < 0) return -1;
#ifdef __linux__
    if (PyModule_AddType(module, &ChunkType) < 0) return -1;
#endif
    if (!(f_trace_name = PyUnicode_InternFromString("f_trace")) || !(timeline_name = PyUnicode_InternFromString("timeline")))
        return -1;
    if (!(no_args = PyTuple_New(0)) || !(no_kwargs = PyDict_New())) return -1;
#define NAME_OF_WORD(name) #name " "
    return PyModule_AddStringConstant(module, "ROW_WORDS", ROW_WORDS(NAME_OF_WORD));
}

static PyMethodDef module_methods[] = {
    METHOD(module, configure, METH_VARARGS), METHOD(module, update_mirror, METH_O),
    {NULL},
};
static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, module_exec}, {0, NULL}};
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "pipeinstr.record._core", .m_methods = module_methods, .m_slots = module_slots,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
