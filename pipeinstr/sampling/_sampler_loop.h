/* The sampling thread: when it looks, what it makes of each thread and task, and how it saves the sums. */

#define INTERVAL_NS 1000000
/* After so many looks, the shares of what the program is doing are known to about a point, and cost matters more. */
#define EAGER_LOOKS 2000
#define SLOW_INTERVAL_NS 5000000
#define REST_PER_WORK 30   /* which keeps the thread at about 3% of a core, or less */
#define STALL_NS 20000000  /* a longer wait for a look is not just a busy machine */
#define IDLE_NS 100000000  /* a thread that has not run for this long is counted less often */
#define MAX_UNCOUNTED_NS 250000000
#define ATTEMPTS 12
#define ATTEMPTS_PER_FRAME 4
#define TASK_INTERVAL_NS 5000000
#define TASKS_LOOKED_AT 20
#define NATIVE_WINDOW_NS 10000000 /* the CPU time of a thread that is running is only as fresh as the last tick */
#define MIN_SAVE_NS 20000000
#define MAX_SAVE_NS 2000000000
#define REST_PER_SAVE 300
#define EAGER_REST_PER_SAVE 30 /* a pool ends its workers with a signal, often after a short life */

typedef struct {
    pthread_t thread;
    pthread_mutex_t lock;      /* for all of this. The thread holds it while it looks, and never while it writes */
    pthread_mutex_t file_lock; /* for the file */
    pthread_cond_t wake;
    bool should_stop, may_leave_descriptors, is_paused;
    _Atomic int64_t looks; /* since the program last began something new */
    pid_t native_id;
    int64_t looked_ns, tasks_looked_ns, interval_ns, saving_since_ns, save_at_ns;
    int64_t python_cpu_ns, native_cpu_ns, native_looked_ns; /* native threads are those that run no Python */
    bool do_native_threads_work;
    char path[PATH_MAX - 8], id[32];
    Threads threads;
    Numbering stacks;
    Tally tally;
    History history;
    Walk walk;
    Codes codes;
} State;

static void count_sample(State *state, Thread *thread, int64_t time_ns) {
    Sample sample = {time_ns, thread->uncounted_ns, thread->native_id, thread->stack.number, thread->waiting};
    if (sample.waiting == WAITING && state->do_native_threads_work) sample.waiting = WAITING_BESIDE_NATIVE_WORK;
    if (thread->stack.is_known && thread->lane && thread->uncounted_ns && !state->is_paused) {
        add_sample(&state->tally, thread->lane, thread->stack.coroutine, sample);
        add_to_history(&state->history, sample.stack, false, sample.weight_ns);
    }
    thread->uncounted_ns = 0;
}

/* Counts the idle time that has built up, at the last moment when each thread was known to be idle. */
static void count_all_idle_time(State *state) {
    for (int i = 0; i < state->threads.count; i++) count_sample(state, &state->threads.all[i], state->looked_ns);
}

static void forget_thread(void *argument, Thread *thread) {
    State *state = argument;
    count_sample(state, thread, state->looked_ns);
    release_lane(&state->tally, thread->lane);
}

static void forget_samples(State *state) {
    for (int i = 0; i < state->threads.count; i++) {
        state->threads.all[i].stack = (StackCopy){0};
        state->threads.all[i].uncounted_ns = 0;
    }
    empty_tally(&state->tally);
    empty_history(&state->history);
    empty_numbering(&state->stacks);
    empty_numbering(&state->codes.places);
    free(state->codes.places_as_json.bytes);
    state->codes.places_as_json = (Text){0};
    *state->path = 0;
    state->looks = 0;
}

static bool copy_thread(State *state, Thread *thread, int64_t now, StackCopy *stack) {
    Address innermost = 0;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        /* A brief function has often returned before its frame is read. Starting afresh each time would favour its
         * caller, so we first give it a few chances to be called again. */
        if (attempt % ATTEMPTS_PER_FRAME == 0 || !innermost) {
            PyThreadState copy;
            if (!read_state(&state->threads, thread->state, &copy) || copy.id != thread->id) return false;
            if (!innermost_frame(&copy, &innermost)) continue;
            /* A thread's state holds the id of its creator until it has started. */
            if (innermost && thread->cpu_ns <= 0) thread->native_id = native_id_of(&state->threads, &copy);
        }
        if (innermost && !thread->lane) thread->lane = thread_lane(&state->tally, thread->native_id);
        if (thread->lane) settle(&state->tally, thread->lane); /* so that the next answer is about this very moment */
        if (copy_frames(&state->walk, innermost) && number_stack(&state->stacks, &state->codes, &state->walk, now, stack))
            return true;
    }
    return false;
}

static void look_at(State *state, Thread *thread, int64_t now) {
    int64_t weight_ns = now - state->looked_ns, cpu_ns = cpu_ns_of(thread->native_id);
    if (thread->stack.is_known && cpu_ns > 0 && cpu_ns == thread->cpu_ns) { /* it has not run, so nothing has changed */
        if (thread->waiting == NOT_WAITING) thread->waiting = scheduler_state(&state->threads, thread);
        thread->uncounted_ns += weight_ns;
        int64_t still_ns = now - thread->still_since_ns;
        if (still_ns < IDLE_NS || thread->uncounted_ns >= Py_MIN(still_ns / 8, MAX_UNCOUNTED_NS))
            count_sample(state, thread, now);
        return;
    }
    count_sample(state, thread, state->looked_ns);
    uint32_t earlier_stack = thread->stack.number;
    int64_t time_ns = clock_ns(CLOCK_MONOTONIC), ran_ns = cpu_ns - thread->cpu_ns;
    if (cpu_ns > 0) state->python_cpu_ns += ran_ns;
    thread->cpu_ns = cpu_ns, thread->still_since_ns = now;
    if (!copy_thread(state, thread, now, &thread->stack)) thread->stack = (StackCopy){0};
    if (!thread->stack.is_known) return;
    Lane *task = thread->stack.coroutine ? find_lane(&state->tally, thread->stack.coroutine) : NULL;
    if (task) settle(&state->tally, task);
    int64_t later_cpu_ns = cpu_ns_of(thread->native_id);
    if (later_cpu_ns < 0) { /* it has ended, and these are its remains */
        thread->stack = (StackCopy){0};
        return;
    }
    thread->waiting = cpu_ns > 0 && later_cpu_ns > cpu_ns ? NOT_WAITING : scheduler_state(&state->threads, thread);
    if (weight_ns > STALL_NS + 2 * state->interval_ns) {
        /* Nobody saw what happened meanwhile. A tight loop may be at the same place by chance, so a thread that is
         * running gets no more than the time that it ran. */
        if (thread->stack.number != earlier_stack) weight_ns = state->interval_ns;
        else if (thread->waiting != WAITING) weight_ns = Py_MIN(weight_ns, Py_MAX(ran_ns, state->interval_ns));
    }
    thread->uncounted_ns = weight_ns;
    count_sample(state, thread, time_ns);
}

static int look_at_await(State *state, Address coroutine, Sums *sums, int64_t bucket, int64_t weight_ns, int64_t now) {
    StackCopy stack;
    int found = copy_awaits(&state->walk, coroutine);
    if (found == IS_AWAITING && number_stack(&state->stacks, &state->codes, &state->walk, now, &stack)) {
        add_weight(sums, sum_key(bucket, stack.number, true), weight_of(weight_ns, WAITING));
        add_to_history(&state->history, stack.number, true, weight_ns);
    }
    return found;
}

/* A thread's stack shows only the task that runs. The others take turns to be looked at. */
static void look_at_tasks(State *state, int64_t now) {
    Tally *tally = &state->tally;
    int turns = Py_MIN(tally->task_count, TASKS_LOOKED_AT);
    int64_t weight_ns = Py_MIN(now - state->tasks_looked_ns, STALL_NS) * tally->task_count / Py_MAX(turns, 1);
    state->tasks_looked_ns = now;
    while (turns) {
        Lane *lane = tally->next_task ? tally->next_task : tally->lanes;
        tally->next_task = lane->next;
        turns -= lane->is_task;
        if (!lane->is_task || lane->ended_at) continue;
        settle(tally, lane);
        int found = look_at_await(state, lane->key, &lane->open, 0, weight_ns, now);
        if (found == HAS_ENDED) lane->ended_at = Py_MAX(lane->seen_ns, 1);
        else lane->seen_ns = now;
    }
}

static void look_at_native_threads(State *state, int64_t now) {
    int64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - clock_ns(CLOCK_THREAD_CPUTIME_ID) - state->python_cpu_ns;
    state->do_native_threads_work = 4 * (cpu_ns - state->native_cpu_ns) > now - state->native_looked_ns;
    state->native_cpu_ns = cpu_ns, state->native_looked_ns = now;
}

static void look(State *state) {
    Threads *threads = &state->threads;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    move_history_on_to(&state->history, now);
    update_threads(threads, now, forget_thread, state);
    for (int i = 0; i < threads->count; i++) look_at(state, &threads->all[i], now);
    if (now - state->tasks_looked_ns >= TASK_INTERVAL_NS && !state->is_paused) look_at_tasks(state, now);
    if (now - state->native_looked_ns >= NATIVE_WINDOW_NS) look_at_native_threads(state, now);
    state->looked_ns = now;
}

static void add_all_as_json(Text *text, State *state) {
    count_all_idle_time(state);
    add_words(text, "{\"id\":\""), add_words(text, state->id), add_words(text, "\",\"frames\":[");
    add_bytes(text, state->codes.places_as_json.bytes, state->codes.places_as_json.size);
    close_list(text);
    add_words(text, ",\"stacks\":[");
    for (uint32_t at = 0; at < state->stacks.count; at++)
        add_number(text, state->stacks.keys[at] >> 32), add_number(text, (uint32_t)state->stacks.keys[at]);
    close_list(text);
    add_words(text, ",\"sums\":[");
    FOR_EACH_LANE(&state->tally, lane) {
        settle(&state->tally, lane);
        add_sums_as_json(text, &lane->open, lane->tail);
    }
    add_sums_as_json(text, &state->tally.sums, 0);
    close_list(text);
    add_words(text, ",\"periods\":[");
    add_history_as_json(text, &state->history);
    close_list(text);
    add_words(text, "}");
}

/* Replaces the file, if there is one. The lock is let go of meanwhile, since the disk may be slow. */
static void save(State *state) {
    char path[PATH_MAX], temporary[PATH_MAX];
    Text text = {0};
    if (!*state->path) return;
    int64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    snprintf(path, sizeof path, "%s", state->path);
    snprintf(temporary, sizeof temporary, "%s.tmp", state->path);
    add_all_as_json(&text, state);
    pthread_mutex_lock(&state->file_lock);
    pthread_mutex_unlock(&state->lock);
    int file = text.has_failed ? -1 : open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (file >= 0) {
        bool is_whole = write(file, text.bytes, text.size) == (ssize_t)text.size;
        if (close(file) < 0 || !is_whole || rename(temporary, path) < 0) unlink(temporary);
    }
    free(text.bytes);
    pthread_mutex_unlock(&state->file_lock);
    pthread_mutex_lock(&state->lock);
    int64_t now = clock_ns(CLOCK_MONOTONIC), cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    int64_t usual_ns = Py_MIN(Py_MAX((now - state->saving_since_ns) / 4, MIN_SAVE_NS), MAX_SAVE_NS);
    state->save_at_ns = now + Py_MAX(usual_ns, (state->looks < EAGER_LOOKS ? EAGER_REST_PER_SAVE : REST_PER_SAVE) * cost_ns);
}

static void plan_first_save(State *state) {
    state->saving_since_ns = clock_ns(CLOCK_MONOTONIC);
    state->save_at_ns = Py_MIN(state->save_at_ns, state->saving_since_ns + MIN_SAVE_NS);
}

/* False when it is time to stop. */
static bool sleep_until(State *state, int64_t time_ns) {
    struct timespec deadline = {time_ns / 1000000000, time_ns % 1000000000};
    while (!state->should_stop && pthread_cond_timedwait(&state->wake, &state->lock, &deadline) == 0) {}
    return !state->should_stop;
}

static void *run(void *argument) {
    State *state = argument;
    pthread_mutex_lock(&state->lock);
    reader = state->native_id = own_native_id();
    state->threads.may_open_files = state->may_leave_descriptors && leave_shared_descriptors();
    uint64_t random = state->looked_ns;
    int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), usual_cost_ns = 0;
    for (;;) {
        random = mix(random, 1); /* even intervals could fall into step with the program's loop */
        int64_t wait_ns = state->interval_ns / 2 + random % state->interval_ns;
        if (!sleep_until(state, clock_ns(CLOCK_MONOTONIC) + wait_ns)) break;
        if (!state->looks++) plan_first_save(state);
        look(state);
        usual_cost_ns += (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns - usual_cost_ns) / 16;
        state->interval_ns = Py_MAX(state->looks < EAGER_LOOKS ? INTERVAL_NS : SLOW_INTERVAL_NS, REST_PER_WORK * usual_cost_ns);
        if (state->looked_ns >= state->save_at_ns) save(state);
        cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    }
    count_all_idle_time(state);
    for (int i = 0; i < state->threads.count; i++) close_stat_file(&state->threads.all[i]);
    state->threads.may_open_files = false;
    pthread_mutex_unlock(&state->lock);
    return NULL;
}
