/* The compiled recorder's three types. For their fields, see span.py and instrument/stepping.py. */

#ifdef Py_GIL_DISABLED
#error "the compiled recorder needs the GIL"
#endif

#define FIELD(type, name, kind) {#name, kind, offsetof(type, name), 0, NULL}

/* C leaves a field NULL where Python stores None. */
static int is_set(PyObject *field) { return field && field != Py_None; }

/* ---- Span ---- */

#define SPAN_OBJECTS(X) X(op) X(parent) X(root) X(call) X(log) X(phase) X(tally) X(last_child)

typedef struct {
    PyObject_HEAD
    PyObject *op, *parent, *root, *call, *log, *phase, *tally, *last_child;
    long long start, end, mark, limit;
    unsigned long thread;
    int role, ended;
} Span;

static PyTypeObject SpanType;
/* Reusing spans is quicker, and does not count towards the next garbage collection. */
static Span *spare_spans[32768];
static int spare_count;

static Span *as_span(PyObject *object) { return object && Py_IS_TYPE(object, &SpanType) ? (Span *)object : NULL; }

static Span *new_span(void) {
    if (!spare_count) return (Span *)PyType_GenericAlloc(&SpanType, 0);
    Span *span = spare_spans[--spare_count];
    span->role = span->ended = 0;
    PyObject_Init((PyObject *)span, &SpanType);
    PyObject_GC_Track(span);
    return span;
}

static int span_traverse(Span *self, visitproc visit, void *arg) {
#define VISIT(name) Py_VISIT(self->name);
    SPAN_OBJECTS(VISIT)
    return 0;
}

static int span_clear(Span *self) {
#define CLEAR(name) Py_CLEAR(self->name);
    SPAN_OBJECTS(CLEAR)
    return 0;
}

static void span_dealloc(Span *self) {
    PyObject_GC_UnTrack(self);
    Py_TRASHCAN_BEGIN(self, span_dealloc) /* a chain of parents may be long */
    span_clear(self);
    if (spare_count < (int)Py_ARRAY_LENGTH(spare_spans))
        spare_spans[spare_count++] = self;
    else
        PyObject_GC_Del(self);
    Py_TRASHCAN_END
}

static PyObject *span_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) { return (PyObject *)new_span(); }

static PyObject *span_get_end(Span *self, void *unused) {
    return self->ended ? PyLong_FromLongLong(self->end) : Py_NewRef(Py_None);
}

static int span_set_end(Span *self, PyObject *value, void *unused) {
    if (is_set(value) && (self->end = PyLong_AsLongLong(value)) == -1 && PyErr_Occurred()) return -1;
    self->ended = is_set(value);
    return 0;
}

static PyMemberDef span_fields[] = {
    FIELD(Span, op, T_OBJECT_EX), FIELD(Span, log, T_OBJECT_EX), FIELD(Span, tally, T_OBJECT_EX),
    FIELD(Span, parent, T_OBJECT), FIELD(Span, root, T_OBJECT), FIELD(Span, call, T_OBJECT),
    FIELD(Span, phase, T_OBJECT), FIELD(Span, last_child, T_OBJECT),
    FIELD(Span, start, T_LONGLONG), FIELD(Span, mark, T_LONGLONG), FIELD(Span, limit, T_LONGLONG),
    FIELD(Span, thread, T_ULONG), FIELD(Span, role, T_INT),
    {NULL},
};
static PyGetSetDef span_properties[] = {{"end", (getter)span_get_end, (setter)span_set_end}, {NULL}};

static PyTypeObject SpanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.record._native.Span", .tp_basicsize = sizeof(Span),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = span_new, .tp_dealloc = (destructor)span_dealloc,
    .tp_traverse = (traverseproc)span_traverse, .tp_clear = (inquiry)span_clear,
    .tp_members = span_fields, .tp_getset = span_properties,
};

/* ---- Current: a context variable that is cheap to set ----
 *
 * Setting a ContextVar copies part of the context's immutable map, which would be half of a timed call's cost. So the
 * variable holds a cell, and the cell is changed in place if nothing else can see it: that is, if the map, its nodes
 * down to the cell, and the cell each have one reference. A copy of the context, as a new task takes, shares the map;
 * the next change then sets a fresh cell, and the copy keeps the span that it was made in.
 */

typedef struct {
    PyObject_HEAD
    PyObject *variable;
} Current;

static PyObject *cell_of(PyObject *current) {
    PyObject *cell = NULL;
    if (PyContextVar_Get(((Current *)current)->variable, NULL, &cell) < 0) PyErr_Clear();
    Py_XDECREF(cell); /* the context keeps it alive */
    return cell;
}

static PyObject *get_current(PyObject *current) {
    PyObject *cell = cell_of(current);
    return cell ? PyCell_GET(cell) : Py_None;
}

static int leads_alone_to(PyObject *object, void *cell) {
    if (Py_REFCNT(object) != 1) return 0;
    if (object == cell) return 1;
    const char *name = Py_TYPE(object)->tp_name;
    int is_map = name[0] == 'h' && name[1] == 'a' && name[2] == 'm' && name[3] == 't'
                 && !(Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE);
    return is_map && Py_TYPE(object)->tp_traverse(object, leads_alone_to, cell);
}

static int set_current(PyObject *current, PyObject *span) {
    PyObject *cell = cell_of(current), *context = PyThreadState_Get()->context;
    if (cell && Py_TYPE(context)->tp_traverse(context, leads_alone_to, cell)) return PyCell_Set(cell, span);
    PyObject *token = (cell = PyCell_New(span)) ? PyContextVar_Set(((Current *)current)->variable, cell) : NULL;
    Py_XDECREF(cell);
    Py_XDECREF(token);
    return token ? 0 : -1;
}

static PyObject *current_get(PyObject *self, PyObject *unused) { return Py_NewRef(get_current(self)); }

static PyObject *current_set(PyObject *self, PyObject *span) {
    return set_current(self, span) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *current_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Current *self = (Current *)type->tp_alloc(type, 0);
    if (self && !(self->variable = PyContextVar_New("pipeinstr.span", NULL))) Py_CLEAR(self);
    return (PyObject *)self;
}

static void current_dealloc(Current *self) {
    Py_XDECREF(self->variable);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef current_methods[] = {{"get", current_get, METH_NOARGS}, {"set", current_set, METH_O}, {NULL}};

static PyTypeObject CurrentType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.record._native.Current", .tp_basicsize = sizeof(Current), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = current_new, .tp_dealloc = (destructor)current_dealloc, .tp_methods = current_methods,
};

/* ---- Stepper: the base class that gives the Python one its __next__ ---- */

typedef struct {
    PyObject_HEAD
    PyObject *stream, *iterator;
} Stepper;

static int stepper_traverse(Stepper *self, visitproc visit, void *arg) {
    Py_VISIT(self->stream);
    Py_VISIT(self->iterator);
    return 0;
}

static int stepper_clear(Stepper *self) {
    Py_CLEAR(self->iterator);
    Py_CLEAR(self->stream);
    return 0;
}

static void stepper_dealloc(Stepper *self) {
    PyObject_GC_UnTrack(self);
    stepper_clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef stepper_fields[] = {FIELD(Stepper, stream, T_OBJECT_EX), FIELD(Stepper, iterator, T_OBJECT_EX), {NULL}};

static PyTypeObject StepperType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.record._native.Stepper", .tp_basicsize = sizeof(Stepper),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew, .tp_dealloc = (destructor)stepper_dealloc,
    .tp_traverse = (traverseproc)stepper_traverse, .tp_clear = (inquiry)stepper_clear, .tp_members = stepper_fields,
};
