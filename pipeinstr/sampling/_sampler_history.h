/* When each stack was sampled. The twin is history.py, which explains the periods. */

#define PATIENCE 4
#define MAX_TIMES 50000
#define MAX_PERIODS 400
#define LENGTHS 21

typedef struct {
    int64_t start_s, length_s;
    Sums times; /* their bucket is 0 */
} Period;

typedef struct {
    bool has_epoch;
    int64_t epoch_ns;
    int count, haste; /* how often the patience has been halved */
    Period periods[MAX_PERIODS];
} History;

static int64_t length_at(int step) {
    static const int64_t first[] = {10, 60, 300, 1800, 10800};
    return step < 5 ? first[step] : (int64_t)43200 << (step - 5);
}

static void join_old_periods(History *history, int64_t now_s) {
    int kept = 0;
    for (int at = 0; at < history->count; at++) {
        Period period = history->periods[at];
        for (int step = 0; step < LENGTHS; step++) {
            int64_t longer = length_at(step), start_s = period.start_s - period.start_s % longer;
            if (now_s - start_s - longer < (PATIENCE >> history->haste) * longer) break;
            if (longer > period.length_s) period.start_s = start_s, period.length_s = longer;
        }
        if (kept && history->periods[kept - 1].start_s == period.start_s) {
            for (uint32_t key = 0; key < period.times.keys.count; key++)
                add_weight(&history->periods[kept - 1].times, period.times.keys.keys[key], period.times.weights[key]);
            empty_sums(&period.times);
        } else {
            history->periods[kept++] = period;
        }
    }
    history->count = kept;
}

static bool is_history_full(const History *history) {
    size_t times = 0;
    for (int at = 0; at < history->count; at++) times += history->periods[at].times.keys.count;
    return history->count >= MAX_PERIODS || times > MAX_TIMES;
}

static void move_history_on_to(History *history, int64_t time_ns) {
    int64_t now_s = (time_ns + history->epoch_ns) / 1000000000;
    if (!history->has_epoch || (history->count && now_s <= history->periods[history->count - 1].start_s)) return;
    join_old_periods(history, now_s);
    while (is_history_full(history)) {
        if (PATIENCE >> history->haste) {
            history->haste++;
            join_old_periods(history, now_s);
        } else {
            empty_sums(&history->periods[0].times);
            memmove(history->periods, history->periods + 1, --history->count * sizeof(Period));
        }
    }
    history->periods[history->count++] = (Period){.start_s = now_s, .length_s = 1};
}

static void add_to_history(History *history, uint32_t stack, bool is_awaiting, int64_t time_ns) {
    if (stack && history->count)
        add_weight(&history->periods[history->count - 1].times, sum_key(0, stack, is_awaiting), weight_of(time_ns, UNKNOWN));
}

static void empty_history(History *history) {
    while (history->count) empty_sums(&history->periods[--history->count].times);
    history->haste = 0;
}

static void add_history_as_json(Text *text, const History *history) {
    for (int at = 0; at < history->count; at++) {
        const Period *period = &history->periods[at];
        add_words(text, "["), add_number(text, period->start_s), add_number(text, period->length_s);
        for (uint32_t key = 0; key < period->times.keys.count; key++)
            add_number(text, period->times.keys.keys[key]), add_number(text, period->times.weights[key].time_ns);
        close_list(text), add_words(text, ",");
    }
}
