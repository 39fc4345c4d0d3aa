/* Copies one thread's stack while that thread runs on, and rejects a copy whose frames do not fit together. */

#define INNER_FRAMES 16
#define OUTER_FRAMES 176
#define KEPT_FRAMES (INNER_FRAMES + OUTER_FRAMES)
#define MAX_DEPTH 200000
/* Past the first limit, a library's frames get no more new stacks, so that there is room left for the program's. */
#define MAX_LIBRARY_STACKS 40000
#define MAX_STACKS 80000

#if PY_VERSION_HEX >= 0x030b0000
typedef _PyInterpreterFrame RawFrame;
#define FRAME_BYTES offsetof(RawFrame, localsplus)
#define WINDOW_BYTES 2048
#else
typedef PyFrameObject RawFrame;
#define FRAME_BYTES offsetof(RawFrame, f_blockstack)
#define WINDOW_BYTES 0 /* frames are scattered over the heap */
#endif

/* What we need of a frame, in terms that are the same for every Python. */
typedef struct {
    Address code, instruction, caller, generator;
    Address frame_object, mark; /* the mark is that object's `f_trace`: see record/marks.py */
    bool is_marker;    /* it only marks where C called Python */
    bool may_be_root;  /* a generator that has just yielded has no caller either */
    bool is_inlined;   /* its caller must then be suspended */
    bool is_suspended; /* true if this Python does not say */
    bool has_ended;
} FrameCopy;

typedef struct {
    Address window_start, window_end;
    char window[WINDOW_BYTES + FRAME_BYTES];
    int depth;
    FrameCopy frames[KEPT_FRAMES]; /* see kept_index */
    PyCodeObject headers[KEPT_FRAMES];
} Walk;

typedef struct {
    bool is_known; /* false if there is no Python on the stack */
    uint32_t number;
    Address coroutine;
} StackCopy;

static bool innermost_frame(const PyThreadState *state, Address *frame) {
#if PY_VERSION_HEX >= 0x030d0000
    *frame = (Address)state->current_frame;
    return true;
#elif PY_VERSION_HEX >= 0x030b0000
    return read_memory(frame, (Address)state->cframe + offsetof(_PyCFrame, current_frame), sizeof *frame);
#else
    *frame = (Address)state->frame;
    return true;
#endif
}

static FrameCopy interpret(Address address, const RawFrame *raw) {
    FrameCopy frame = {.is_suspended = true};
#if PY_VERSION_HEX >= 0x030e0000
    frame.code = raw->f_executable.bits & ~(Address)3; /* the low bits are tags */
    frame.instruction = (Address)raw->instr_ptr;
    frame.is_marker = raw->owner == FRAME_OWNED_BY_INTERPRETER || raw->owner == FRAME_OWNED_BY_CSTACK;
#elif PY_VERSION_HEX >= 0x030d0000
    frame.code = (Address)raw->f_executable;
    frame.instruction = (Address)raw->instr_ptr;
#elif PY_VERSION_HEX >= 0x030b0000
    frame.code = (Address)raw->f_code;
    frame.instruction = (Address)raw->prev_instr;
#endif
#if PY_VERSION_HEX >= 0x030b0000 && PY_VERSION_HEX < 0x030e0000
    frame.is_suspended = raw->stacktop >= 0;
#endif
#if PY_VERSION_HEX >= 0x030c0000 && PY_VERSION_HEX < 0x030e0000
    frame.is_marker = raw->owner == FRAME_OWNED_BY_CSTACK;
#endif
#if PY_VERSION_HEX >= 0x030b0000
    frame.caller = (Address)raw->previous;
    frame.frame_object = (Address)raw->frame_obj;
    if (raw->owner == FRAME_OWNED_BY_GENERATOR) frame.generator = address - offsetof(PyCoroObject, cr_iframe);
#endif
#if PY_VERSION_HEX >= 0x030c0000
    frame.may_be_root = frame.is_marker;
    frame.is_inlined = !frame.is_marker;
#elif PY_VERSION_HEX >= 0x030b0000
    uint8_t is_entry; /* garbage is not a valid bool */
    memcpy(&is_entry, &raw->is_entry, 1);
    frame.may_be_root = is_entry && !frame.generator;
    frame.is_inlined = !is_entry;
#else
    frame.code = (Address)raw->f_code;
    frame.instruction = (Address)Py_MAX(raw->f_lasti, 0);
    frame.caller = (Address)raw->f_back;
    frame.generator = (Address)raw->f_gen;
    frame.mark = (Address)raw->f_trace;
    frame.may_be_root = raw->f_state == FRAME_EXECUTING;
    frame.has_ended = !is_live(raw, &PyFrame_Type);
#endif
    return frame;
}

/* Callers usually lie just below their callee, so one read fetches many frames, all from nearly the same moment. */
static bool read_frame(Walk *walk, Address address, FrameCopy *frame) {
    if (address % sizeof(void *) || address > UINTPTR_MAX - FRAME_BYTES) return false;
    if (address < walk->window_start || address + FRAME_BYTES > walk->window_end) {
        walk->window_start = address - Py_MIN(address % SMALLEST_PAGE, WINDOW_BYTES);
        walk->window_end = address + FRAME_BYTES;
        if (!read_memory(walk->window, walk->window_start, walk->window_end - walk->window_start)) return false;
    }
    RawFrame raw;
    memcpy(&raw, walk->window + (address - walk->window_start), FRAME_BYTES);
    *frame = interpret(address, &raw);
    return true;
}

/* Where the frame that is `level` calls out from the innermost is kept. Outer frames overwrite the middle ones. */
static int kept_index(int level) {
    return level < INNER_FRAMES ? level : INNER_FRAMES + (level - INNER_FRAMES) % OUTER_FRAMES;
}

static bool copy_frames(Walk *walk, Address address) {
    FrameCopy frame = {.may_be_root = true};
    Address landmark = 0; /* stale frames can form a circle, which brings us back to one of these */
    walk->window_start = walk->window_end = walk->depth = 0;
    for (int steps = 1; address; steps++, address = frame.caller) {
        bool was_inlined = frame.is_inlined;
        if (address == landmark || steps > MAX_DEPTH || !read_frame(walk, address, &frame)) return false;
        if (!(steps & (steps - 1))) landmark = address;
        if (frame.is_marker) continue;
        if (frame.has_ended || (was_inlined && !frame.is_suspended)) return false;
        walk->frames[kept_index(walk->depth++)] = frame;
    }
    return frame.may_be_root;
}

static bool copy_headers_and_marks(Walk *walk, int count) {
    struct iovec into[2 * KEPT_FRAMES], from[2 * KEPT_FRAMES];
    int pieces = 0;
    for (int i = 0; i < count; i++) {
        FrameCopy *frame = &walk->frames[i];
        into[pieces] = (struct iovec){&walk->headers[i], CODE_HEADER_BYTES};
        from[pieces++] = (struct iovec){(void *)frame->code, CODE_HEADER_BYTES};
        if (!frame->frame_object) continue;
        into[pieces] = (struct iovec){&frame->mark, sizeof frame->mark};
        from[pieces++] = (struct iovec){(void *)(frame->frame_object + offsetof(PyFrameObject, f_trace)), sizeof frame->mark};
    }
    return read_pieces(into, from, pieces);
}

enum { NOT_BEGUN = -1, OUTSIDE_THE_CODE = -2 };

static int offset_in_code(const FrameCopy *frame, const PyCodeObject *code) {
#if PY_VERSION_HEX >= 0x030b0000
    intptr_t offset = (intptr_t)(frame->instruction - frame->code - CODE_HEADER_BYTES) / 2;
    if (offset < -1 || offset >= Py_MIN(code->ob_base.ob_size, INT_MAX / 4)) return OUTSIDE_THE_CODE;
    /* Python hides these frames too. Among them is the one that it puts under `__init__` from 3.13 on. */
    if (offset < code->_co_firsttraceable && !frame->generator) return NOT_BEGUN;
    return (int)Py_MAX(offset, 0);
#else
    return frame->instruction < INT_MAX / 4 ? (int)frame->instruction : OUTSIDE_THE_CODE;
#endif
}

/* Numbers the stack whose frames are in the walk. Its key is its caller's number and its place. False if it is torn. */
static bool number_stack(Numbering *stacks, Codes *codes, Walk *walk, int64_t now, StackCopy *stack) {
    struct { int kept_at, offset; uint64_t identity; } shown[KEPT_FRAMES];
    int count = 0, last_in_program = -1, first_import = -1;
    *stack = (StackCopy){0};
    if (!copy_headers_and_marks(walk, Py_MIN(walk->depth, KEPT_FRAMES))) return false;
    for (int level = walk->depth - 1; level >= 0; level--) {
        if (level >= INNER_FRAMES && level < walk->depth - OUTER_FRAMES) level = INNER_FRAMES - 1;
        const FrameCopy *frame = &walk->frames[kept_index(level)];
        const PyCodeObject *code = &walk->headers[kept_index(level)];
        int offset = is_live(code, &PyCode_Type) ? offset_in_code(frame, code) : OUTSIDE_THE_CODE;
        if (offset == OUTSIDE_THE_CODE) return false;
        if (offset == NOT_BEGUN) continue;
        shown[count].kept_at = kept_index(level), shown[count].offset = offset;
        if (!(shown[count].identity = identify_code(codes, frame->code, code, now))) return false;
        int kind = known_code(codes, frame->code)->kind;
        if (kind == IN_PROGRAM) last_in_program = count, first_import = -1;
        if (kind == IN_IMPORT && first_import < 0) first_import = count;
        if (!stack->coroutine && code->co_flags & CO_COROUTINE) stack->coroutine = frame->generator;
        count++;
    }
    if (first_import >= 0) count = first_import + 1; /* nearly every sample of a library's import is a new stack */
    for (int at = 0; at < count; at++) {
        int kept_at = shown[at].kept_at;
        bool may_add = stacks->count < (at <= last_in_program + 1 ? MAX_STACKS : MAX_LIBRARY_STACKS);
        int64_t place = place_number(codes, walk->frames[kept_at].code, &walk->headers[kept_at], shown[at].identity,
                                     shown[at].offset, walk->frames[kept_at].mark != 0, may_add);
        if (place == CODE_HAS_GONE) return false;
        uint64_t key = (uint64_t)stack->number << 32 | place;
        uint32_t number = place == NO_ROOM ? 0 : number_of(stacks, key);
        if (!number && (place == NO_ROOM || !may_add || !(number = add_key(stacks, key)))) break;
        stack->number = number;
    }
    stack->is_known = count > 0;
    return true;
}
