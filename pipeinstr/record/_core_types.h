/* The compiled core's objects, and their memory. The classes of python_core.py say what each field means. */

enum { NEW, RUNNING, SUSPENDED, ENDED };
enum { RETURNED, RAISED, YIELDED, PAUSED, CREATED, CUT }; /* how a stretch of a call ends */

static int key_bits; /* from configure() */
static PyObject *no_args, *no_kwargs;

typedef struct Span Span;
typedef struct Timeline Timeline;
/* Running spans, in the order in which they began. It owns a reference to each. */
typedef struct { Span *first, *last; Py_ssize_t count; } SpanList;

#define CORE_OBJECTS(X) X(clock) X(usual_top) X(shared_memory) X(locator) X(callers) X(this_thread) X(latest_outermost)

typedef struct {
    PyObject_HEAD
    CORE_OBJECTS(DECLARE_OBJECT)
    Variable *current;
    SpanList running;
    const volatile int64_t *reset_flag;
    volatile int64_t *running_count;
    long long watch_at, check_tracing_at, peak_concurrency;
    uint64_t random;
    char paused, watching, is_resetting, has_news, clock_is_real;
} Core;

#define SITE_OBJECTS(X) X(key) X(items_function) X(prepare) X(route) X(by_class) X(method) X(last_under) X(last_path)

typedef struct {
    PyObject_HEAD
    Core *core;
    SITE_OBJECTS(DECLARE_OBJECT)
    double items;
    char sees_results, is_request, needs_parent;
} Site;

#define SPAN_OBJECTS(X) X(last_child) X(feeders) X(feeds) X(phase) X(memo) X(listener)
#define SPAN_LINKS(X) X(parent) X(root) X(paused_inside) X(waiting_consumer) X(path) X(home) X(settled_at) \
    X(iteration_path) X(tally) X(call_site) X(timeline)

struct Span {
    PyObject_HEAD
    Buffer buffer; /* a span that is used again keeps its memory */
    Site *site;
    Span *parent, *root, *paused_inside, *waiting_consumer, *previous, *next;
    Path *path, *home, *settled_at, *iteration_path, *tally, *call_site;
    Timeline *timeline;
    SPAN_OBJECTS(DECLARE_OBJECT)
    long long start, mark, settled_until;
    unsigned long thread;
    SpanList children;
    void *token, *instance; /* only compared */
    long long own, late, overlap, elapsed, since_yield;
    long long resume_start, resume_ns, iteration_start, iteration_ns;
    double items, items_counted;
    int survivor;
    char state, is_late, is_stream, has_yielded, goes_on, left_out_of_order, is_in_consumer;
    char ran_operation, may_open_iteration, is_partly_added, is_passive;
};

#define TIMELINE_OBJECTS(X) X(call) X(call_site) X(open_gap) X(gap) X(last_starts) X(lane_words)

struct Timeline {
    PyObject_HEAD
    Span *call;
    Path *call_site, *open_gap, *gap;
    PyObject *last_starts, *lane_words;
    volatile int64_t *words;
    long long last_end, call_began, own_ns, own_ns_at_call, own_ns_counted, excluded_until;
    int kind;
    char has_start, resumes;
};

typedef struct {
    PyObject_HEAD
    Site *site;
    PyObject *span, *more_spans, *code, *stage, *items;
    Py_ssize_t untimed;
    int offset;
} Block;

typedef struct {
    PyObject_HEAD
    PyObject *span, *iterator;
} Stepper;

static PyTypeObject CoreType, SiteType, SpanType;

/* ---- Lists of running spans ---- */

static void link_span(SpanList *list, Span *span) {
    Py_INCREF(span);
    span->next = NULL;
    span->previous = list->last;
    *(list->last ? &list->last->next : &list->first) = span;
    list->last = span;
    list->count++;
}

/* The caller holds a reference of its own. */
static void unlink_span(SpanList *list, Span *span) {
    if (!span->previous && list->first != span) return; /* the garbage collector has emptied the list */
    *(span->previous ? &span->previous->next : &list->first) = span->next;
    *(span->next ? &span->next->previous : &list->last) = span->previous;
    span->previous = span->next = NULL;
    list->count--;
    Py_DECREF(span);
}

static int visit_spans(SpanList *list, visitproc visit, void *arg) {
    for (Span *span = list->first; span; span = span->next) Py_VISIT(span);
    return 0;
}

static PyObject *as_list(SpanList *list) {
    PyObject *spans = PyList_New(0);
    for (Span *span = list->first; spans && span; span = span->next)
        if (PyList_Append(spans, (PyObject *)span) < 0) Py_CLEAR(spans);
    return spans;
}

/* ---- Span ---- */

static Span *spare_spans[256]; /* using one again is quicker, and brings no garbage collection nearer */
static int spare_count;

static Span *as_span(PyObject *object) { return object && Py_IS_TYPE(object, &SpanType) ? (Span *)object : NULL; }

static Span *expect_span(PyObject *object) {
    if (!as_span(object)) PyErr_SetString(PyExc_TypeError, "expected a span");
    return as_span(object);
}

static Span *new_span(Site *site) {
    Span *span;
    if (spare_count) {
        span = spare_spans[--spare_count];
        /* In two halves, which compilers write out as a few stores. The objects were cleared when it was freed. */
        memset(&span->children, 0, offsetof(Span, resume_start) - offsetof(Span, children));
        memset(&span->resume_start, 0, sizeof(Span) - offsetof(Span, resume_start));
        PyObject_Init((PyObject *)span, &SpanType);
        PyObject_GC_Track(span);
    } else if (!(span = (Span *)PyType_GenericAlloc(&SpanType, 0))) {
        return NULL;
    }
    span->site = (Site *)Py_NewRef(site);
    span->start = span->settled_until = span->mark = INT64_MIN / 2;
    return span;
}

static int span_traverse(Span *self, visitproc visit, void *arg) {
    Py_VISIT(self->site);
    SPAN_OBJECTS(VISIT_OBJECT) SPAN_LINKS(VISIT_OBJECT)
    for (Py_ssize_t at = 0; at < self->buffer.size; at++) {
        Py_VISIT(self->buffer.entries[at].path);
        Py_VISIT(self->buffer.entries[at].home);
    }
    return visit_spans(&self->children, visit, arg);
}

static int span_clear(Span *self) {
    self->state = ENDED;
    while (self->children.first) unlink_span(&self->children, self->children.first);
    if (self->buffer.size || self->buffer.capacity > SMALL_BUFFER) empty_buffer(&self->buffer);
    SPAN_OBJECTS(CLEAR_OBJECT) SPAN_LINKS(CLEAR_OBJECT)
    return 0;
}

static void free_span(Span *self) {
    span_clear(self);
    Py_CLEAR(self->site);
    if (spare_count < (int)Py_ARRAY_LENGTH(spare_spans)) {
        spare_spans[spare_count++] = self;
    } else {
        PyMem_Free(self->buffer.entries);
        PyObject_GC_Del(self);
    }
}

/* A generator's span refers to the one that last resumed it, so a chain of parents can have any length. Python's
 * trashcan would not do: in 3.13 it steps in only at a depth that a small thread stack does not hold. */
static void span_dealloc(Span *self) {
    enum { MAX_NESTED = 50 };
    static int nested;
    static Span *waiting;
    PyObject_GC_UnTrack(self);
    self->next = waiting;
    waiting = self;
    if (nested >= MAX_NESTED) return;
    nested++;
    for (Span *span; (span = waiting);) {
        waiting = span->next;
        span->next = NULL;
        free_span(span);
    }
    nested--;
}

static PyObject *span_is(Span *self, void *state) { return PyBool_FromLong(self->state == (intptr_t)state); }

static PyMemberDef span_fields[] = {
    FIXED(Span, site, T_OBJECT), FIXED(Span, parent, T_OBJECT), FIXED(Span, root, T_OBJECT),
    FIXED(Span, path, T_OBJECT), FIXED(Span, home, T_OBJECT), FIXED(Span, settled_at, T_OBJECT),
    FIXED(Span, call_site, T_OBJECT), FIXED(Span, timeline, T_OBJECT),
    FIXED(Span, paused_inside, T_OBJECT), FIXED(Span, start, T_LONGLONG), FIXED(Span, elapsed, T_LONGLONG),
    FIELD(Span, settled_until, T_LONGLONG), FIELD(Span, own, T_LONGLONG),
    FIELD(Span, overlap, T_LONGLONG), FIELD(Span, listener, T_OBJECT),
    FIXED(Span, thread, T_ULONG), FIXED(Span, may_open_iteration, T_BOOL), FIXED(Span, is_partly_added, T_BOOL),
    FIELD(Span, last_child, T_OBJECT), FIELD(Span, feeders, T_OBJECT), FIELD(Span, feeds, T_OBJECT),
    FIELD(Span, phase, T_OBJECT), FIELD(Span, memo, T_OBJECT), FIELD(Span, items, T_DOUBLE),
    FIELD(Span, is_late, T_BOOL), FIELD(Span, is_stream, T_BOOL), FIELD(Span, goes_on, T_BOOL),
    {NULL},
};
static PyGetSetDef span_properties[] = {
    {"is_running", (getter)span_is, NULL, NULL, (void *)RUNNING},
    {"has_ended", (getter)span_is, NULL, NULL, (void *)ENDED},
    {NULL},
};
static PyTypeObject SpanType = {GC_TYPE(Span, span, NULL), .tp_getset = span_properties};

/* ---- Core ---- */

static PyObject *core_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static const int64_t never_set;
    Core *self = (Core *)type->tp_alloc(type, 0);
    if (self && !(self->current = (Variable *)variable_new(&VariableType, NULL, NULL))) Py_CLEAR(self);
    if (self && !(self->callers = PyDict_New())) Py_CLEAR(self);
    if (self) self->reset_flag = &never_set;
    return (PyObject *)self;
}

static int core_traverse(Core *self, visitproc visit, void *arg) {
    CORE_OBJECTS(VISIT_OBJECT)
    return visit_spans(&self->running, visit, arg);
}

static int core_clear(Core *self) {
    self->paused = 1;
    self->running_count = NULL;
    while (self->running.first) unlink_span(&self->running, self->running.first);
    CORE_OBJECTS(CLEAR_OBJECT)
    return 0;
}

static void core_dealloc(Core *self) {
    PyObject_GC_UnTrack(self);
    core_clear(self);
    Py_XDECREF(self->current);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *core_get_clock(Core *self, void *unused) { return Py_NewRef(or_none(self->clock)); }

static int core_set_clock(Core *self, PyObject *clock, void *unused) {
    self->clock_is_real = clock && PyCFunction_Check(clock)
                          && strcmp(((PyCFunctionObject *)clock)->m_ml->ml_name, "perf_counter_ns") == 0;
    STORE(self->clock, clock);
    return 0;
}

static PyMemberDef core_fields[] = {
    FIXED(Core, current, T_OBJECT), FIELD(Core, usual_top, T_OBJECT),
    FIELD(Core, watch_at, T_LONGLONG), FIELD(Core, check_tracing_at, T_LONGLONG),
    FIELD(Core, peak_concurrency, T_LONGLONG),
    FIELD(Core, paused, T_BOOL), FIELD(Core, watching, T_BOOL), FIELD(Core, is_resetting, T_BOOL),
    FIELD(Core, locator, T_OBJECT), FIXED(Core, callers, T_OBJECT), FIELD(Core, this_thread, T_OBJECT),
    FIELD(Core, latest_outermost, T_OBJECT),
    FIELD(Core, has_news, T_BOOL),
    {NULL},
};
static PyGetSetDef core_properties[] = {{"clock", (getter)core_get_clock, (setter)core_set_clock}, {NULL}};
static PyTypeObject CoreType = {GC_TYPE(Core, core, core_new), .tp_getset = core_properties};

#ifdef __linux__
static char *news_flag_of(PyObject *core) {
    if (PyObject_TypeCheck(core, &CoreType)) return &((Core *)core)->has_news;
    PyErr_SetString(PyExc_TypeError, "expected a core");
    return NULL;
}
#endif

/* ---- Timeline ---- */

static PyObject *timeline_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Timeline *self = (Timeline *)type->tp_alloc(type, 0);
    if (self && !(self->last_starts = PyDict_New())) Py_CLEAR(self);
    if (self) self->excluded_until = INT64_MIN / 2;
    return (PyObject *)self;
}

GC_FUNCTIONS(Timeline, timeline, TIMELINE_OBJECTS)
DEALLOC(Timeline, timeline)

static PyObject *timeline_use_lane(Timeline *self, PyObject *words) {
    if (!PyMemoryView_Check(words)) return PyErr_Format(PyExc_TypeError, "expected a memoryview");
    self->words = PyMemoryView_GET_BUFFER(words)->buf;
    STORE(self->lane_words, words);
    Py_RETURN_NONE;
}

static PyMemberDef timeline_fields[] = {
    FIXED(Timeline, call, T_OBJECT), FIELD(Timeline, call_site, T_OBJECT), FIELD(Timeline, open_gap, T_OBJECT),
    FIELD(Timeline, gap, T_OBJECT), FIXED(Timeline, last_starts, T_OBJECT), FIELD(Timeline, kind, T_INT),
    FIELD(Timeline, last_end, T_LONGLONG), FIXED(Timeline, call_began, T_LONGLONG), FIXED(Timeline, own_ns, T_LONGLONG),
    FIELD(Timeline, has_start, T_BOOL),
    {NULL},
};

static PyMethodDef timeline_methods[] = {METHOD(timeline, use_lane, METH_O), {NULL}};
static PyTypeObject TimelineType = {GC_TYPE(Timeline, timeline, timeline_new), .tp_methods = timeline_methods};

/* ---- Site, Block and Stepper ---- */

static PyObject *first_argument(PyObject *args, PyTypeObject *type) {
    if (PyTuple_GET_SIZE(args) && PyObject_TypeCheck(PyTuple_GET_ITEM(args, 0), type)) return PyTuple_GET_ITEM(args, 0);
    return PyErr_Format(PyExc_TypeError, "the first argument must be a %s", type->tp_name);
}

static PyObject *site_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *core = first_argument(args, &CoreType);
    Site *self = core ? (Site *)type->tp_alloc(type, 0) : NULL;
    if (self) self->core = (Core *)Py_NewRef(core);
    return (PyObject *)self;
}

static int site_traverse(Site *self, visitproc visit, void *arg) {
    Py_VISIT(self->core);
    SITE_OBJECTS(VISIT_OBJECT)
    return 0;
}

static int site_clear(Site *self) {
    SITE_OBJECTS(CLEAR_OBJECT)
    return 0;
}

static void site_dealloc(Site *self) {
    PyObject_GC_UnTrack(self);
    site_clear(self);
    Py_XDECREF(self->core);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef site_fields[] = {
    FIELD(Site, key, T_OBJECT), FIELD(Site, items_function, T_OBJECT), FIELD(Site, prepare, T_OBJECT),
    FIELD(Site, route, T_OBJECT), FIELD(Site, by_class, T_OBJECT), FIELD(Site, method, T_OBJECT),
    FIELD(Site, items, T_DOUBLE), FIELD(Site, sees_results, T_BOOL), FIELD(Site, is_request, T_BOOL),
    FIELD(Site, needs_parent, T_BOOL),
    {NULL},
};
static PyTypeObject SiteType = {GC_TYPE(Site, site, site_new)};

static PyObject *block_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *site = first_argument(args, &SiteType);
    Block *self = site ? (Block *)type->tp_alloc(type, 0) : NULL;
    if (self) self->site = (Site *)Py_NewRef(site);
    return (PyObject *)self;
}

#define BLOCK_OBJECTS(X) X(span) X(more_spans) X(code) X(stage) X(items) X(site)
GC_FUNCTIONS(Block, block, BLOCK_OBJECTS)
DEALLOC(Block, block)
static PyMemberDef block_fields[] = {
    FIXED(Block, site, T_OBJECT), FIELD(Block, code, T_OBJECT), FIELD(Block, offset, T_INT),
    FIELD(Block, stage, T_OBJECT), FIELD(Block, items, T_OBJECT),
    {NULL},
};
static PyTypeObject BlockType = {GC_TYPE(Block, block, block_new)};

#define STEPPER_OBJECTS(X) X(iterator) X(span)
GC_FUNCTIONS(Stepper, stepper, STEPPER_OBJECTS)
DEALLOC(Stepper, stepper)
static PyMemberDef stepper_fields[] = {FIELD(Stepper, span, T_OBJECT), FIELD(Stepper, iterator, T_OBJECT), {NULL}};
static PyTypeObject StepperType = {GC_TYPE(Stepper, stepper, PyType_GenericNew)};
