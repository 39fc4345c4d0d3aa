/* Where an outermost call is made from, the gap before it, and our own time. The twin is python_gaps.py. */

enum { NO_SURVIVOR = -1, UNKNOWN_SURVIVOR = -2 };
enum { ANSWER_WORD, TAIL_WORD };
enum { NO_ANSWER = -1 };

static PyObject *f_trace_name, *timeline_name, *frame_mark; /* from configure() */
static const volatile int64_t *collected_at;

static int offset_of(PyFrameObject *frame) {
#if PY_VERSION_HEX >= 0x030B0000
    return PyFrame_GetLasti(frame);
#else
    return 2 * frame->f_lasti;
#endif
}

/* ---- Our own time ---- */

static void exclude_from_timeline(Timeline *timeline, int64_t from, int64_t until) {
    from = Py_MAX(from, timeline->excluded_until);
    if (from < until) timeline->own_ns += until - from, timeline->excluded_until = until;
}

static int64_t advance(Span *span, int64_t now);

static void exclude(Core *core, Span *inside, Timeline *timeline, int64_t from, int64_t until) {
    if (core->clock_is_real) from = Py_MAX(from, *collected_at);
    if (inside && inside->thread != PyThread_get_thread_ident()) return;
    for (Span *span = inside; span; span = span->parent) {
        if (span->state != RUNNING || span->children.count != (span != inside)) return;
        from = Py_MAX(from, span->mark);
        timeline = span->timeline;
    }
    if (from >= until) return;
    for (Span *span = inside; span; span = span->parent) {
        advance(span, from);
        span->mark = until;
        span->settled_until += until - from;
    }
    if (timeline) exclude_from_timeline(timeline, from, until);
}

/* ---- Call sites ---- */

/* This thread's frames, innermost first. */
static PyObject *live_frames(void) {
    PyObject *frames = PyList_New(0);
    PyFrameObject *frame = frames ? (PyFrameObject *)Py_XNewRef(PyEval_GetFrame()) : NULL;
    while (frame) {
        if (PyList_Append(frames, (PyObject *)frame) < 0) Py_CLEAR(frames);
        Py_SETREF(frame, frames ? PyFrame_GetBack(frame) : NULL);
    }
    return frames;
}

/* A Caller of program/locator.py. Each keeps alive the objects whose addresses are in its key. */
static PyObject *find_caller(Span *span, PyObject *frames) {
    Core *core = span->site->core;
    Py_ssize_t count = PyList_GET_SIZE(frames);
    PyObject *key = PyBytes_FromStringAndSize(NULL, 2 * (count + 1) * sizeof(intptr_t));
    if (!key) return NULL;
    intptr_t *word = (intptr_t *)PyBytes_AS_STRING(key);
    *word++ = (intptr_t)span->site->key, *word++ = span->is_stream;
    for (Py_ssize_t at = 0; at < count; at++) {
        PyFrameObject *frame = (PyFrameObject *)PyList_GET_ITEM(frames, at);
        PyCodeObject *code = PyFrame_GetCode(frame);
        *word++ = (intptr_t)code, *word++ = offset_of(frame);
        Py_DECREF(code);
    }
    PyObject *caller = Py_XNewRef(PyDict_GetItem(core->callers, key));
    if (!caller) caller = ASK(core->locator, "new_caller", "OOO", key, frames, span);
    Py_DECREF(key);
    return caller;
}

enum { OUR_FRAMES, DEPTHS, IS_IN_TASK, SITES }; /* its first fields */

static int find_survivor(PyObject *frames, PyObject *caller, int *survivor) {
    *survivor = PyThreadState_Get()->c_tracefunc ? UNKNOWN_SURVIVOR : NO_SURVIVOR;
    Py_ssize_t at = PyLong_AsSsize_t(PyTuple_GET_ITEM(caller, OUR_FRAMES));
    for (; *survivor == NO_SURVIVOR && at < PyList_GET_SIZE(frames); at++) {
        PyObject *frame = PyList_GET_ITEM(frames, at), *mark = PyObject_GetAttr(frame, f_trace_name);
        if (!mark) return -1;
        Py_DECREF(mark);
        if (mark != Py_None) {
            *survivor = (int)PyLong_AsLong(PyTuple_GET_ITEM(PyTuple_GET_ITEM(caller, DEPTHS), at));
            break;
        }
        if (PyObject_SetAttr(frame, f_trace_name, frame_mark) < 0) return -1;
    }
    return 0;
}

static PyObject *find_timeline(Core *core, PyObject *caller) {
    if (PyTuple_GET_ITEM(caller, IS_IN_TASK) == Py_True) return ASK(core->locator, "timeline_here", NULL);
    PyObject *timeline = PyObject_GetAttr(core->this_thread, timeline_name);
    if (timeline != Py_None) return timeline;
    Py_DECREF(timeline);
    return ASK(core->locator, "thread_timeline", NULL);
}

/* Gives the span its call site and its timeline, unless the locator fails. */
static int locate(Span *span) {
    Core *core = span->site->core;
    PyObject *frames = live_frames(), *caller = frames ? find_caller(span, frames) : NULL, *timeline = NULL, *site = NULL;
    if (is_set(caller) && find_survivor(frames, caller, &span->survivor) == 0) timeline = find_timeline(core, caller);
    if (is_set(timeline)) {
        site = Py_NewRef(PyList_GET_ITEM(PyTuple_GET_ITEM(caller, SITES), ((Timeline *)timeline)->kind));
        if (site == Py_None) Py_SETREF(site, ASK(core->locator, "site_for", "OOO", caller, timeline, span));
    }
    STORE(span->call_site, is_set(site) ? site : NULL);
    STORE(span->timeline, is_set(site) ? timeline : NULL);
    Py_XDECREF(site);
    Py_XDECREF(timeline);
    Py_XDECREF(caller);
    Py_XDECREF(frames);
    return PyErr_Occurred() ? -1 : 0;
}

/* ---- Gaps ---- */

/* What follows a call site or an open gap. It takes over the reference to `key`. */
static Path *following(Path *tally, PyObject *key) {
    if (!key) return NULL;
    Py_INCREF(tally);
    PyObject *found = Py_XNewRef(PyDict_GetItem(tally->children, key));
    if (!found) found = ASK(tally, "add_following", "(O)", key);
    Py_DECREF(tally);
    Py_DECREF(key);
    return (Path *)found;
}

static int find_gap(Timeline *timeline, Span *span) {
    PyObject *survivor = PyLong_FromLong(span->survivor), *is_measured = span->path->is_measured ? Py_True : Py_False;
    PyObject *key = survivor ? PyTuple_Pack(4, span->call_site, is_measured, survivor, timeline->resumes ? Py_True : Py_False) : NULL;
    Py_XDECREF(survivor);
    Path *gap = following(timeline->open_gap, key);
    Py_XSETREF(timeline->gap, gap);
    return gap ? 0 : -1;
}

static void tell_sampler(Timeline *timeline, Path *ended, Path *begun) {
    volatile int64_t *words = timeline->words;
    if (!words) return;
    if (words[ANSWER_WORD] == NO_ANSWER) words[ANSWER_WORD] = ended->id;
    words[TAIL_WORD] = begun->id;
}

static int claim_timeline(Span *span) {
    Timeline *timeline = span->timeline;
    if (timeline->call && timeline->call->state == RUNNING) {
        Py_CLEAR(span->timeline);
        return 0;
    }
    STORE(timeline->call, span);
    STORE(timeline->call_site, span->call_site);
    timeline->resumes = span->home != NULL;
    Py_INCREF(timeline);
    int status = find_gap(timeline, span);
    Py_DECREF(timeline);
    return status;
}

static void close_gap(Timeline *timeline, Span *span, int64_t now) {
    if (timeline->call != span || !is_set(timeline->gap)) return;
    timeline->call_began = now - timeline->own_ns;
    timeline->own_ns_at_call = timeline->own_ns;
    tell_sampler(timeline, timeline->gap, timeline->call_site);
}

static int count_call_at_site(Timeline *timeline, Path *site) {
    PyObject *earlier = PyDict_GetItem(timeline->last_starts, (PyObject *)site);
    Entry entry = {.home = site, .flags = earlier ? COUNTS | ENDS : COUNTS};
    if (earlier) entry.value = Py_MAX(timeline->call_began - PyLong_AsLongLong(earlier), 0);
    PyObject *began = PyLong_FromLongLong(timeline->call_began);
    int failed = !began || PyDict_SetItem(timeline->last_starts, (PyObject *)site, began) < 0;
    Py_XDECREF(began);
    return failed ? -1 : add_entry(entry);
}

static int count_gap(Timeline *timeline, Span *span) {
    if (timeline->gap->is_measured != span->path->is_measured && find_gap(timeline, span) < 0) return -1;
    int64_t took = timeline->has_start ? Py_MAX(timeline->call_began - timeline->last_end, 0) : 0;
    int64_t own = timeline->own_ns_at_call - timeline->own_ns_counted;
    timeline->own_ns_counted = timeline->own_ns_at_call;
    if (add_entry((Entry){timeline->gap, timeline->gap, .took = took, .own = own, .flags = COUNTS}) < 0) return -1;
    return span->path->is_measured && !timeline->resumes ? count_call_at_site(timeline, timeline->call_site) : 0;
}

static int open_next_gap(Timeline *timeline, Span *span, int64_t end) {
    if (timeline->call != span) return 0;
    Raised raised = {0};
    if (is_set(timeline->gap)) hold(&raised, count_gap(timeline, span));
    Path *gap = following(timeline->call_site, PyBool_FromLong(span->path->is_measured));
    hold(&raised, gap ? 0 : -1);
    if (gap) {
        tell_sampler(timeline, timeline->call_site, gap);
        Py_SETREF(timeline->open_gap, gap);
    }
    timeline->last_end = end - timeline->own_ns, timeline->has_start = 1;
    Py_CLEAR(timeline->gap);
    Py_CLEAR(timeline->call);
    return raise_held(&raised);
}
