/* Variable: a context variable that is cheap to set. Its twin and the rule for collections are in variable.py.
 *
 * Setting a ContextVar copies part of the context's immutable map, which would be half of a timed call's cost. So the
 * variable holds a cell, and the cell is changed in place if nothing else can see it: that is, if the map, its nodes
 * down to the cell, and the cell each have one reference. A copy of the context, as a new task takes, shares the map.
 * The next change then sets a fresh cell, and the copy keeps the value that it was made with.
 */

/* Past this many objects, looking for the cell costs more than setting the variable. */
enum { MAX_OBJECTS_WALKED = 64 };

typedef struct {
    PyObject_HEAD
    PyObject *variable;
} Variable;

static PyObject *collecting; /* variable.collecting */
static int may_change_in_place;

static int this_thread_is_collecting(void) {
    if (!collecting || !PyDict_GET_SIZE(collecting)) return 0;
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    int found = thread && PyDict_GetItem(collecting, thread);
    Py_XDECREF(thread);
    return found;
}

static PyObject *cell_of(Variable *self) {
    PyObject *cell = NULL;
    PyContextVar_Get(self->variable, NULL, &cell);
    Py_XDECREF(cell); /* the context keeps it alive */
    return cell;
}

/* A borrowed reference. */
static PyObject *get_value(Variable *self) {
    PyObject *found = this_thread_is_collecting() ? PyDict_GetItem(collecting, (PyObject *)self) : NULL;
    if (found) return found;
    PyObject *cell = cell_of(self);
    return cell ? PyCell_GET(cell) : Py_None;
}

typedef struct { PyObject *cell; int objects_left; } Walk;

/* 1 if `object` leads to the cell and nothing else holds any step of the way, -1 to give up, else 0. */
static int leads_alone_to_cell(PyObject *object, void *argument) {
    Walk *walk = argument;
    if (--walk->objects_left < 0) return -1;
    if (Py_REFCNT(object) != 1) return 0;
    if (object == walk->cell) return 1;
    PyTypeObject *type = Py_TYPE(object);
    const char *name = type->tp_name; /* spelled out, since strncmp would be a twentieth of a timed call */
    int is_map = name[0] == 'h' && name[1] == 'a' && name[2] == 'm' && name[3] == 't'
                 && !(type->tp_flags & Py_TPFLAGS_HEAPTYPE);
    return is_map ? type->tp_traverse(object, leads_alone_to_cell, walk) : 0;
}

static int set_value(Variable *self, PyObject *value) {
    if (this_thread_is_collecting()) return PyDict_SetItem(collecting, (PyObject *)self, value);
    Walk walk = {cell_of(self), MAX_OBJECTS_WALKED};
    PyObject *context = PyThreadState_Get()->context;
    if (walk.cell && may_change_in_place && Py_TYPE(context)->tp_traverse(context, leads_alone_to_cell, &walk) == 1) {
        Py_SETREF(((PyCellObject *)walk.cell)->ob_ref, Py_NewRef(value));
        return 0;
    }
    PyObject *cell = PyCell_New(value), *token = cell ? PyContextVar_Set(self->variable, cell) : NULL;
    Py_XDECREF(cell);
    return discard(token);
}

static PyObject *variable_get(Variable *self, PyObject *unused) { return Py_NewRef(get_value(self)); }

static PyObject *variable_set(Variable *self, PyObject *value) { return none_unless(set_value(self, value)); }

static PyObject *variable_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Variable *self = (Variable *)type->tp_alloc(type, 0);
    if (self && !(self->variable = PyContextVar_New("pipeinstr", NULL))) Py_CLEAR(self);
    return (PyObject *)self;
}

static void variable_dealloc(Variable *self) {
    Py_XDECREF(self->variable);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef variable_methods[] = {METHOD(variable, get, METH_NOARGS), METHOD(variable, set, METH_O), {NULL}};

static PyTypeObject VariableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pipeinstr.record._core.Variable", .tp_basicsize = sizeof(Variable), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = variable_new, .tp_dealloc = (destructor)variable_dealloc, .tp_methods = variable_methods,
};
