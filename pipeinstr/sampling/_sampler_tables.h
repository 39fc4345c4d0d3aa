/* Growing text, and hash tables. Where memory runs out they stay as they were, and a sample is lost. */

typedef struct {
    char *bytes;
    size_t size, capacity;
    bool has_failed;
} Text;

static void add_bytes(Text *text, const void *bytes, size_t size) {
    if (text->size + size > text->capacity) {
        size_t capacity = 2 * (text->size + size) + 256;
        char *larger = realloc(text->bytes, capacity);
        if (!larger) {
            text->has_failed = true;
            return;
        }
        text->bytes = larger, text->capacity = capacity;
    }
    if (size) memcpy(text->bytes + text->size, bytes, size);
    text->size += size;
}

static void add_words(Text *text, const char *words) { add_bytes(text, words, strlen(words)); }

/* With a comma after it. This is several times quicker than snprintf. */
static void add_number(Text *text, int64_t number) {
    char digits[24], *first = digits + sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    *--first = ',';
    do *--first = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0) *--first = '-';
    add_bytes(text, first, digits + sizeof digits - first);
}

/* Ends a JSON list, each of whose items has a comma after it. */
static void close_list(Text *text) {
    if (text->size && text->bytes[text->size - 1] == ',') text->size--;
    add_words(text, "]");
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
    hash ^= hash >> 29;
    return hash ? hash : 1; /* 0 stands for failure */
}

static uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, size - at < 8 ? size - at : 8);
        hash = mix(hash, word);
    }
    return mix(hash, size);
}

/* Numbers its keys from 1, in the order in which they come. */
typedef struct {
    uint64_t *keys;  /* by number, less one */
    uint32_t *slots; /* twice as many as there is room for keys. Each holds a number, or 0 */
    uint32_t count, room;
} Numbering;

static uint32_t *slot_of(const Numbering *table, uint64_t key) {
    uint32_t mask = 2 * table->room - 1, at = mix(0, key) & mask;
    while (table->slots[at] && table->keys[table->slots[at] - 1] != key) at = (at + 1) & mask;
    return &table->slots[at];
}

/* 0 if it has none. */
static uint32_t number_of(const Numbering *table, uint64_t key) { return table->count ? *slot_of(table, key) : 0; }

static uint32_t next_room(const Numbering *table) { return table->room ? 2 * table->room : 8; }

/* The key must be new. 0 on failure. */
static uint32_t add_key(Numbering *table, uint64_t key) {
    if (table->count == table->room) {
        uint32_t room = next_room(table), *slots = calloc(2 * room, sizeof *slots);
        uint64_t *keys = slots ? realloc(table->keys, room * sizeof *keys) : NULL;
        if (!keys) return free(slots), 0;
        free(table->slots);
        table->keys = keys, table->slots = slots, table->room = room;
        for (uint32_t at = 0; at < table->count; at++) *slot_of(table, keys[at]) = at + 1;
    }
    table->keys[table->count] = key;
    uint32_t *slot = slot_of(table, key);
    return *slot = ++table->count;
}

static void empty_numbering(Numbering *table) {
    free(table->keys);
    free(table->slots);
    *table = (Numbering){0};
}
