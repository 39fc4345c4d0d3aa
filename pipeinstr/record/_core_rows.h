/* Paths, their rows, and the buffer of an outermost call. The twin is python_rows.py; rows.py reads the pages. */

/* ---- A path's pages ---- */

enum { OCTAVE_BITS = 6, PAGE_WORDS = 1 << OCTAVE_BITS };
enum { DURATIONS, FIRST_ITEM, ITEM_GAP, ITERATIONS, HISTOGRAMS };

#define ROW_WORDS(X) \
    X(calls) X(errors) X(total_ns) X(self_ns) X(late_ns) X(overlap_ns) X(yields) X(iters) X(is_stream) \
    X(started_ns) X(ended_ns) X(device_ns) X(device_calls) X(peak_bytes) X(peak_concurrency)
#define DECLARE_WORD(name) int64_t name;

typedef struct { int64_t count, total, low, high; } Totals;
typedef struct { ROW_WORDS(DECLARE_WORD) double items; Totals totals[HISTOGRAMS]; } Row;

static int max_events, max_pending, latest_calls; /* from configure() */

#define PATH_OBJECTS(X) X(tree) X(children) X(counters) X(last_child) X(latest) X(pages_in_use) X(tally) X(usual_top)

typedef struct {
    PyObject_HEAD
    PATH_OBJECTS(DECLARE_OBJECT)
    long long id, epoch_ns, key_bar, timeline_bar, slow_bar, running, peak_running;
    char is_measured;
    /* These point into `pages_in_use`, which keeps the memory alive: a reset may come at any call into Python. */
    Row *row;
    int64_t **octaves[HISTOGRAMS];
    /* Which of them have a mirror: see _core_chunks.h. */
    int row_has_mirror;
    uint64_t octaves_with_mirror[HISTOGRAMS];
    /* Where a pass over a buffer has put this path's sum, and which pass that was. */
    Py_ssize_t slot;
    uint64_t pass;
} Path;

static PyObject *path_forget_pages(Path *self, PyObject *unused) {
    self->row = NULL;
    for (int histogram = 0; histogram < HISTOGRAMS; histogram++) {
        PyMem_Free(self->octaves[histogram]);
        self->octaves[histogram] = NULL;
    }
    Py_CLEAR(self->pages_in_use);
    Py_RETURN_NONE;
}

static PyObject *path_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Path *self = (Path *)type->tp_alloc(type, 0);
    if (self && !((self->children = PyDict_New()) && (self->counters = PyDict_New()))) Py_CLEAR(self);
    return (PyObject *)self;
}

GC_FUNCTIONS(Path, path, PATH_OBJECTS)

static void path_dealloc(Path *self) {
    PyObject_GC_UnTrack(self);
    discard(path_forget_pages(self, NULL));
    path_clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef path_fields[] = {
    FIELD(Path, tree, T_OBJECT), FIELD(Path, last_child, T_OBJECT), FIELD(Path, latest, T_OBJECT),
    FIELD(Path, tally, T_OBJECT), FIELD(Path, usual_top, T_OBJECT), FIELD(Path, is_measured, T_BOOL),
    FIXED(Path, children, T_OBJECT), FIXED(Path, counters, T_OBJECT),
    FIELD(Path, id, T_LONGLONG), FIELD(Path, epoch_ns, T_LONGLONG),
    FIELD(Path, key_bar, T_LONGLONG), FIELD(Path, timeline_bar, T_LONGLONG), FIELD(Path, slow_bar, T_LONGLONG),
    {NULL},
};
static PyMethodDef path_methods[] = {METHOD(path, forget_pages, METH_NOARGS), {NULL}};
static PyTypeObject PathType = {GC_TYPE(Path, path, path_new), .tp_methods = path_methods};

static Path *tally_of(Path *path) { return is_set(path->tally) ? (Path *)path->tally : path; }

/* Asks Python for the row (histogram -1) or for an octave of a histogram. Gives 1, or -1 on an error. */
static int load_page(Path *path, int histogram, int octave) {
    Py_buffer view;
    Py_INCREF(path);
    PyObject *spare = PyList_New(0); /* made first, since that may start a garbage collection */
    PyObject *page = spare ? PyObject_CallMethod((PyObject *)path, "page", "ii", histogram, octave) : NULL;
    if (!path->pages_in_use) path->pages_in_use = Py_XNewRef(spare);
    int status = page && PyList_Append(path->pages_in_use, page) == 0
                 && PyObject_GetBuffer(page, &view, PyBUF_WRITABLE) == 0 ? 1 : -1;
    if (status > 0) {
        if (histogram < 0) {
            path->row = view.buf;
            path->row_has_mirror = has_mirror(page);
        } else if (path->octaves[histogram] || (path->octaves[histogram] = PyMem_Calloc(64, sizeof(int64_t *)))) {
            path->octaves[histogram][octave] = view.buf;
            path->octaves_with_mirror[histogram] &= ~((uint64_t)1 << octave);
            path->octaves_with_mirror[histogram] |= (uint64_t)has_mirror(page) << octave;
        } else {
            PyErr_NoMemory();
            status = -1;
        }
        PyBuffer_Release(&view);
    }
    Py_XDECREF(spare);
    Py_XDECREF(page);
    Py_DECREF(path);
    return status;
}

static int bucket_of(int64_t value) {
    int shift = 0;
#ifdef __GNUC__
    if (value >> (OCTAVE_BITS + 1)) shift = 63 - __builtin_clzll((uint64_t)value) - OCTAVE_BITS;
#else
    while (value >> shift >> (OCTAVE_BITS + 1)) shift++;
#endif
    return (shift << OCTAVE_BITS) + (int)(value >> shift);
}

/* 0 with `*bucket` found; else as load_page. */
static int find_bucket(Path *path, int histogram, int64_t value, int64_t **bucket) {
    int number = bucket_of(value), octave = number >> OCTAVE_BITS;
    int64_t *page = path->octaves[histogram] ? path->octaves[histogram][octave] : NULL;
    if (!page) return load_page(path, histogram, octave);
    *bucket = page + number % PAGE_WORDS;
    return 0;
}

static void add_value(Totals *totals, int64_t *bucket, int64_t value) {
    if (value < totals->low || !totals->count) totals->low = value;
    if (value > totals->high) totals->high = value;
    totals->count++;
    totals->total += value;
    ++*bucket;
}

static void remember_latest(PyObject *latest, int64_t duration) {
    if (!latest || !PyByteArray_Check(latest)) return;
    Py_ssize_t size = PyByteArray_GET_SIZE(latest), kept = latest_calls * (Py_ssize_t)sizeof duration;
    if (size >= kept + kept / 2) { /* not down to half, at which a bytearray gives its memory back */
        memmove(PyByteArray_AS_STRING(latest), PyByteArray_AS_STRING(latest) + size - kept, kept);
        size = kept;
    }
    if (PyByteArray_Resize(latest, size + sizeof duration) < 0)
        PyErr_Clear();
    else
        memcpy(PyByteArray_AS_STRING(latest) + size, &duration, sizeof duration);
}

/* ---- Entries ---- */

enum {
    COUNTS = 1, ENDS = 2, FAILED = 4, IS_STREAM = 8, YIELDS_FIRST = 16, YIELDS_AGAIN = 32,
    OUTERMOST = 64, OPENS_ITERATION = 128, ENDS_ITERATION = 256, IS_EVENT = 512,
    IS_SUM = 1024, /* made by condense(), with the number of events in it as its value */
};

/* What a stretch of a call adds. Its time goes to `path`, and all that concerns the whole call to `home`. */
typedef struct {
    Path *path, *home;
    int64_t start, end, took, own, late, overlap;
    int64_t value; /* for a histogram: the call's or iteration's time if it ends, or the wait for the item */
    double items;
    unsigned long thread;
    int flags;
} Entry;

static int histogram_for(int flags) {
    return flags & ENDS ? DURATIONS : flags & YIELDS_AGAIN ? ITEM_GAP : flags & YIELDS_FIRST ? FIRST_ITEM
           : flags & ENDS_ITERATION ? ITERATIONS : -1;
}

/* 0 once the entry is added, whole. 1 if Python had to be asked for a page first, and anything may have changed. */
static int try_to_add(const Entry *entry) {
    Path *path = entry->path, *home = entry->home;
    int flags = entry->flags, histogram = histogram_for(flags), status;
    int64_t *bucket = NULL;
    if (path && !path->row) return load_page(path, -1, 0);
    if (home && !home->row) return load_page(home, -1, 0);
    if (histogram >= 0 && (status = find_bucket(home, histogram, entry->value, &bucket))) return status;
    if (path) {
        Row *row = path->row;
        row->total_ns += entry->took;
        row->self_ns += entry->own;
        row->late_ns += entry->late;
        row->overlap_ns += entry->overlap;
        row->iters += (flags & OPENS_ITERATION) != 0;
        if (flags & OUTERMOST) {
            int64_t start = entry->start + path->epoch_ns, end = entry->end + path->epoch_ns;
            if (start < row->started_ns || !row->started_ns) row->started_ns = start;
            if (end > row->ended_ns) row->ended_ns = end;
            row->peak_concurrency = Py_MAX(tally_of(path)->peak_running, 1);
        }
    }
    if (home) {
        Row *row = home->row;
        row->calls += (flags & COUNTS) != 0;
        row->errors += (flags & FAILED) != 0;
        row->yields += (flags & (YIELDS_FIRST | YIELDS_AGAIN)) != 0;
        row->is_stream |= (flags & IS_STREAM) != 0;
        row->items += entry->items;
        if (bucket) add_value(&row->totals[histogram], bucket, entry->value);
        if (flags & ENDS) remember_latest(home->latest, entry->value);
        if (home->row_has_mirror) {
            if (bucket && home->octaves_with_mirror[histogram] >> (bucket_of(entry->value) >> OCTAVE_BITS) & 1)
                copy_to_mirror(bucket, sizeof *bucket);
            copy_to_mirror(row, sizeof *row);
        }
    }
    if (path && path != home && path->row_has_mirror) copy_to_mirror(path->row, sizeof *path->row);
    return 0;
}

static int add_entry(Entry entry) {
    int status;
    Py_XINCREF(entry.path);
    Py_XINCREF(entry.home);
    while ((status = try_to_add(&entry)) > 0) continue;
    Py_XDECREF(entry.path);
    Py_XDECREF(entry.home);
    return status;
}

/* ---- The buffer of an outermost call ---- */

/* entries[0:resumed_at] are of the open iteration's earlier resumes, and entries[added:size] are not in the rows. */
typedef struct {
    Entry *entries;
    Py_ssize_t capacity, size, added, resumed_at, condensed;
} Buffer;

enum { SMALL_BUFFER = 16 };
static uint64_t passes;

static int push(Buffer *buffer, const Entry *entry) {
    if (buffer->size == buffer->capacity) {
        Py_ssize_t capacity = Py_MAX(2 * buffer->capacity, SMALL_BUFFER);
        Entry *entries = PyMem_Realloc(buffer->entries, capacity * sizeof(Entry));
        if (!entries) return PyErr_NoMemory(), -1;
        buffer->entries = entries;
        buffer->capacity = capacity;
    }
    buffer->entries[buffer->size++] = *entry;
    Py_XINCREF(entry->path);
    Py_XINCREF(entry->home);
    return 0;
}

static void release(Entry *entry) {
    Py_XDECREF(entry->path);
    Py_XDECREF(entry->home);
}

static int add_pending(Buffer *buffer) {
    while (buffer->added < buffer->size) {
        int status = try_to_add(&buffer->entries[buffer->added]);
        if (status < 0) return -1;
        buffer->added += !status;
    }
    return 0;
}

static void drop_first(Buffer *buffer, Py_ssize_t count) {
    for (Py_ssize_t at = 0; at < count; at++) release(&buffer->entries[at]);
    buffer->size -= count;
    if (buffer->size) memmove(buffer->entries, buffer->entries + count, buffer->size * sizeof(Entry));
    buffer->added = Py_MAX(buffer->added - count, 0);
    buffer->resumed_at = buffer->condensed = 0;
}

static void empty_buffer(Buffer *buffer) {
    drop_first(buffer, buffer->size);
    if (buffer->capacity > SMALL_BUFFER) {
        PyMem_Free(buffer->entries);
        *buffer = (Buffer){0};
    }
}

static int64_t events_in(const Entry *entry) {
    return entry->flags & IS_SUM ? entry->value : (entry->flags & IS_EVENT) != 0;
}

/* Puts `value` at `at` or below it, in a heap that has its least value first. */
static void sift_down(int64_t *heap, int size, int at, int64_t value) {
    for (int child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (value <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = value;
}

/* The least time among the `max_events` longest events, or -1 if there are fewer. `*ties` of those take just that. */
static int64_t find_bar(const Entry *entry, const Entry *end, int *ties) {
    int64_t *heap = PyMem_Malloc(max_events * sizeof(int64_t));
    int size = 0;
    *ties = 0;
    if (!heap) return INT64_MAX;
    for (; entry < end && size < max_events; entry++)
        if (entry->flags & IS_EVENT) heap[size++] = entry->end - entry->start;
    for (int at = size / 2 - 1; at >= 0; at--) sift_down(heap, size, at, heap[at]);
    for (; entry < end; entry++)
        if (entry->flags & IS_EVENT && entry->end - entry->start > heap[0])
            sift_down(heap, size, 0, entry->end - entry->start);
    int64_t bar = size < max_events ? -1 : heap[0];
    for (int at = 0; at < size; at++) *ties += heap[at] == bar;
    PyMem_Free(heap);
    return bar;
}

/* Keeps memory flat. From `first` on, only the calls that a timeline shows stay apart; the rest are summed by path. */
static void condense(Buffer *buffer, Py_ssize_t first) {
    Entry *entries = buffer->entries;
    Py_ssize_t kept = first;
    int ties;
    int64_t bar = find_bar(entries + first, entries + buffer->size, &ties);
    passes++;
    for (Entry *entry = entries + first; entry < entries + buffer->size; entry++) {
        Path *path = entry->path;
        int64_t took = entry->end - entry->start;
        if (entry->flags & IS_EVENT && (took > bar || (took == bar && ties-- > 0))) {
            entries[kept++] = *entry;
        } else if (path && path->pass != passes) {
            path->pass = passes;
            path->slot = kept;
            entry->value = events_in(entry);
            entry->flags = IS_SUM;
            entries[kept++] = *entry;
        } else {
            if (path) {
                entries[path->slot].own += entry->own - entry->late;
                entries[path->slot].value += events_in(entry);
            }
            release(entry);
        }
    }
    buffer->size = buffer->added = buffer->condensed = kept;
}

/* The twin of `Summary.words`. It runs no Python code before it is done. */
static PyObject *describe(Buffer *buffer, Py_ssize_t first, Py_ssize_t stop, int64_t start, int with_events) {
    int64_t *own = PyMem_Malloc((stop - first) * 6 * sizeof(int64_t));
    if (!own) return PyErr_NoMemory();
    int64_t *events = own + 2 * (stop - first), *event = events;
    Py_ssize_t words = 0;
    long long event_count = 0;
    passes++;
    for (Py_ssize_t at = first; at < stop; at++) {
        Entry *entry = &buffer->entries[at];
        Path *path = entry->path;
        if (!path) continue;
        if (path->pass != passes) {
            path->pass = passes;
            own[words++] = path->id;
            own[path->slot = words++] = 0;
        }
        own[path->slot] += entry->own - entry->late;
        event_count += events_in(entry);
        if (with_events && entry->flags & IS_EVENT) {
            *event++ = path->id;
            *event++ = entry->start - start;
            *event++ = entry->end - entry->start;
            *event++ = (int64_t)entry->thread;
        }
    }
    Py_ssize_t event_bytes = (event - events) * 8;
    PyObject *result = Py_BuildValue("y#y#L", (char *)own, words * 8, (char *)events, event_bytes, event_count);
    PyMem_Free(own);
    return result;
}
