/* Sums the samples by bucket and stack. The twin is tally.py, which explains lanes and gives the format. */

#define MAX_SUMS 100000
#define LANE_SLOTS 4096
#define RECENT_SAMPLES 4096
enum { UNKNOWN = -1, NOT_WAITING, WAITING, WAITING_BESIDE_NATIVE_WORK };
enum { NO_ANSWER = -1, OTHER_THREADS, MAIN_START };

typedef struct {
    int64_t samples, time_ns, waiting_ns, known_ns, beside_ns;
} Weight;

/* A key is a bucket in its upper half, then a stack, then one bit that is set for a coroutine at an await. */
typedef struct {
    Numbering keys;
    Weight *weights;
} Sums;

typedef struct Lane {
    _Atomic int64_t answer, tail, ended_at; /* shared with the recorder, in this order */
    uint64_t key;                           /* a thread's native id, or the address of a task's coroutine */
    int references;
    bool is_task, is_closed;
    int64_t seen_ns;
    Sums open;
    struct Lane *next_in_slot, *previous, *next;
} Lane;

typedef struct {
    int64_t time_ns, weight_ns;
    pid_t thread;
    uint32_t stack;
    int waiting;
} Sample;

typedef struct {
    Sums sums;
    Lane *slots[LANE_SLOTS], *lanes, *next_task; /* a ring of all lanes, and where the look at tasks goes on */
    int lane_count, task_count;
    Sample recent[RECENT_SAMPLES];
    size_t recent_count;
} Tally;

static uint64_t sum_key(int64_t bucket, uint32_t stack, bool is_awaiting) {
    return (uint64_t)bucket << 32 | stack << 1 | is_awaiting;
}

static Weight weight_of(int64_t time_ns, int waiting) {
    int64_t beside_ns = waiting == WAITING_BESIDE_NATIVE_WORK ? time_ns : 0;
    return (Weight){1, time_ns, waiting >= WAITING ? time_ns : 0, waiting == UNKNOWN ? 0 : time_ns, beside_ns};
}

static void add_weight(Sums *sums, uint64_t key, Weight weight) {
    uint32_t number = number_of(&sums->keys, key);
    if (!number && sums->keys.count >= MAX_SUMS) number = number_of(&sums->keys, key = sum_key(key >> 32, 0, key & 1));
    if (!number) {
        if (sums->keys.count == sums->keys.room) {
            Weight *more = realloc(sums->weights, next_room(&sums->keys) * sizeof *more);
            if (!more) return;
            sums->weights = more;
        }
        if (!(number = add_key(&sums->keys, key))) return;
        sums->weights[number - 1] = (Weight){0};
    }
    Weight *sum = &sums->weights[number - 1];
    sum->samples += weight.samples, sum->time_ns += weight.time_ns;
    sum->waiting_ns += weight.waiting_ns, sum->known_ns += weight.known_ns, sum->beside_ns += weight.beside_ns;
}

static void empty_sums(Sums *sums) {
    empty_numbering(&sums->keys);
    free(sums->weights);
    sums->weights = NULL;
}

static void move_open(Tally *tally, Lane *lane, int64_t bucket) {
    for (uint32_t at = 0; at < lane->open.keys.count; at++)
        add_weight(&tally->sums, sum_key(bucket, 0, false) | lane->open.keys.keys[at], lane->open.weights[at]);
    empty_sums(&lane->open);
}

/* Files the open samples if the recorder has said where they belong, and asks anew for those to come. */
static void settle(Tally *tally, Lane *lane) {
    int64_t answer = atomic_exchange(&lane->answer, NO_ANSWER);
    if (answer != NO_ANSWER) move_open(tally, lane, answer);
}

static void settle_for_good(Tally *tally, Lane *lane) {
    settle(tally, lane);
    move_open(tally, lane, lane->tail);
}

static Lane **lane_slot(Tally *tally, uint64_t key) { return &tally->slots[mix(0, key) % LANE_SLOTS]; }

static Lane *find_lane(Tally *tally, uint64_t key) {
    Lane *lane = *lane_slot(tally, key);
    while (lane && lane->key != key) lane = lane->next_in_slot;
    return lane;
}

/* It goes before any other with its key: a coroutine may have the address of one that has ended. */
static Lane *new_lane(Tally *tally, uint64_t key, bool is_task) {
    Lane *lane = calloc(1, sizeof *lane), **slot = lane_slot(tally, key), *first = tally->lanes;
    if (!lane) return NULL;
    lane->answer = NO_ANSWER;
    lane->key = key, lane->references = 1, lane->is_task = is_task;
    lane->next_in_slot = *slot, *slot = lane;
    lane->next = first ? first : lane, lane->previous = first ? first->previous : lane;
    lane->next->previous = lane->previous->next = tally->lanes = lane;
    tally->lane_count++, tally->task_count += is_task;
    return lane;
}

/* With a reference for the caller. */
static Lane *thread_lane(Tally *tally, pid_t native_id) {
    Lane *lane = find_lane(tally, native_id);
    if (lane) lane->references++;
    return lane ? lane : new_lane(tally, native_id, false);
}

static void close_lane(Tally *tally, Lane *lane) {
    if (lane->is_closed) return;
    settle_for_good(tally, lane);
    Lane **link = lane_slot(tally, lane->key), *next = lane->next == lane ? NULL : lane->next;
    while (*link != lane) link = &(*link)->next_in_slot;
    *link = lane->next_in_slot;
    lane->previous->next = lane->next, lane->next->previous = lane->previous;
    if (tally->lanes == lane) tally->lanes = next;
    if (tally->next_task == lane) tally->next_task = next;
    tally->lane_count--, tally->task_count -= lane->is_task;
    lane->is_closed = true;
}

static void release_lane(Tally *tally, Lane *lane) {
    if (!lane || --lane->references) return;
    close_lane(tally, lane);
    free(lane);
}

#define FOR_EACH_LANE(tally, lane) \
    for (Lane *lane = (tally)->lanes; lane; lane = lane->next == (tally)->lanes ? NULL : lane->next)

/* `lane` is the thread's. While a task with a lane of its own runs, the thread's sample has no stack. */
static void add_sample(Tally *tally, Lane *lane, Address coroutine, Sample sample) {
    Weight weight = weight_of(sample.weight_ns, sample.waiting);
    Lane *task = coroutine && tally->task_count ? find_lane(tally, coroutine) : NULL;
    if (task && !task->ended_at) {
        add_weight(&task->open, sum_key(0, sample.stack, false), weight);
        task->seen_ns = sample.time_ns + sample.weight_ns / 2;
    }
    add_weight(&lane->open, sum_key(0, task && !task->ended_at ? 0 : sample.stack, false), weight);
    tally->recent[tally->recent_count++ % RECENT_SAMPLES] = sample;
}

static void add_recent(Tally *tally, pid_t thread, int64_t start_ns, int64_t end_ns, int64_t bucket) {
    for (size_t back = 1; back <= Py_MIN(tally->recent_count, RECENT_SAMPLES); back++) {
        const Sample *sample = &tally->recent[(tally->recent_count - back) % RECENT_SAMPLES];
        if (sample->thread != thread || sample->time_ns > end_ns) continue;
        if (sample->time_ns < start_ns) break;
        add_weight(&tally->sums, sum_key(bucket, sample->stack, false), weight_of(sample->weight_ns, sample->waiting));
    }
}

static void empty_tally(Tally *tally) {
    FOR_EACH_LANE(tally, lane) empty_sums(&lane->open);
    empty_sums(&tally->sums);
    tally->recent_count = 0;
}

static void add_sums_as_json(Text *text, const Sums *sums, int64_t bucket) {
    for (uint32_t at = 0; at < sums->keys.count; at++) {
        uint64_t key = sum_key(bucket, 0, false) | sums->keys.keys[at];
        const Weight *sum = &sums->weights[at];
        int64_t row[] = {key >> 32, (uint32_t)key >> 1, key & 1,
                         sum->samples, sum->time_ns, sum->waiting_ns, sum->known_ns, sum->beside_ns};
        for (size_t column = 0; column < sizeof row / sizeof *row; column++) add_number(text, row[column]);
    }
}
