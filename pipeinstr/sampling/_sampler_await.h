/* Copies the stack of a coroutine that is at an await, by following what each of its frames waits for. */

#define MAX_AWAITS 100
enum { IS_RUNNING, IS_AWAITING, HAS_ENDED };

typedef struct {
    PyObject_HEAD
    Address generator;
} AsyncGeneratorStep; /* how Python's begins */

static bool is_generator(const void *copy) {
    return is_live(copy, &PyCoro_Type) || is_live(copy, &PyGen_Type) || is_live(copy, &PyAsyncGen_Type);
}

/* Gives the frame of a coroutine or a generator if it is suspended, and the object on top of that frame's stack. */
static int read_suspended(Address generator, const PyGenObject *copy, FrameCopy *frame, Address *awaited) {
    RawFrame raw;
    *awaited = 0;
#if PY_VERSION_HEX >= 0x030b0000
    Address address = generator + offsetof(PyGenObject, gi_iframe), locals = address + offsetof(RawFrame, localsplus);
    if (copy->gi_frame_state >= FRAME_COMPLETED) return HAS_ENDED;
    if (copy->gi_frame_state == FRAME_CREATED || copy->gi_frame_state == FRAME_EXECUTING) return IS_RUNNING;
    int local_count;
    if (!read_memory(&raw, address, FRAME_BYTES)) return IS_RUNNING;
    *frame = interpret(address, &raw);
    if (!read_memory(&local_count, frame->code + offsetof(PyCodeObject, co_nlocalsplus), sizeof local_count))
        return IS_RUNNING;
    Address bottom = locals + (Address)local_count * sizeof(Address);
#if PY_VERSION_HEX >= 0x030e0000
    Address top = (Address)raw.stackpointer;
#else
    Address top = locals + (Address)Py_MAX(raw.stacktop, 0) * sizeof(Address);
#endif
#else
    if (!copy->gi_frame) return HAS_ENDED;
    if (!read_memory(&raw, (Address)copy->gi_frame, FRAME_BYTES) || raw.f_state != FRAME_SUSPENDED) return IS_RUNNING;
    *frame = interpret((Address)copy->gi_frame, &raw);
    Address bottom = (Address)raw.f_valuestack, top = bottom + (Address)Py_MAX(raw.f_stackdepth, 0) * sizeof(Address);
#endif
    if (top > bottom && read_memory(awaited, top - sizeof(Address), sizeof *awaited)) *awaited &= ~(Address)3;
    return IS_AWAITING;
}

/* Fills the walk if the answer is IS_AWAITING. One that has not begun, or changed as we looked, counts as running. */
static int copy_awaits(Walk *walk, Address object) {
    FrameCopy outermost_first[MAX_AWAITS];
    int count = 0;
    for (int steps = 0; object && steps < MAX_AWAITS; steps++) {
        union { AsyncGeneratorStep step; PyGenObject generator; } copy;
        if (!read_memory(&copy, object, sizeof copy.step)) break;
        if (is_live(&copy, &_PyAsyncGenASend_Type)) {
            object = copy.step.generator;
            continue;
        }
        if (!is_generator(&copy) || !read_memory(&copy, object, sizeof copy)) break;
        int state = read_suspended(object, &copy.generator, &outermost_first[count], &object);
        if (state != IS_AWAITING) return count ? IS_RUNNING : state;
        count++;
    }
    for (walk->depth = 0; walk->depth < count; walk->depth++)
        walk->frames[walk->depth] = outermost_first[count - 1 - walk->depth];
    return count ? IS_AWAITING : IS_RUNNING;
}
