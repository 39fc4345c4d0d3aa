/* The log, which the sampling thread writes and sampling/native.py reads.
 *
 * A place (one instruction of one function) and a stack are each described once, and from then on named by a 64-bit
 * hash of their contents. When too many have been described, both sides forget them all, which bounds the memory.
 */

#define MAX_LOG_BYTES (16 << 20)
#define MAX_KEYS 40000
#define KEY_SLOTS 65536

enum { SAMPLE, STACK, PLACE, FORGET };

typedef struct {
    int16_t kind, waiting;
    int32_t thread;
    uint64_t key;
    int64_t time_ns, weight_ns;
    uint64_t extra; /* a sample's coroutine; otherwise the number of bytes that follow */
} Record;

typedef struct {
    pthread_mutex_t lock; /* for the bytes. It is held only briefly, since the reader waits for it with the GIL */
    char *bytes;
    size_t size, capacity;
    int key_count;
    uint64_t keys[KEY_SLOTS];
} Log;

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
    hash ^= hash >> 29;
    return hash ? hash : 1; /* 0 marks an empty slot */
}

static uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, size - at < 8 ? size - at : 8);
        hash = mix(hash, word);
    }
    return mix(hash, size);
}

/* False if nobody has read the log for so long that it is full. */
static bool append(Log *log, Record record, const void *payload, size_t payload_size) {
    pthread_mutex_lock(&log->lock);
    size_t size = log->size + sizeof record + payload_size;
    if (size > log->capacity && size <= MAX_LOG_BYTES) {
        size_t capacity = Py_MIN(2 * size + 4096, MAX_LOG_BYTES);
        char *larger = realloc(log->bytes, capacity);
        if (larger) log->bytes = larger, log->capacity = capacity;
    }
    bool fits = size <= log->capacity;
    if (fits) {
        memcpy(log->bytes + log->size, &record, sizeof record);
        if (payload_size) memcpy(log->bytes + log->size + sizeof record, payload, payload_size);
        log->size = size;
    }
    pthread_mutex_unlock(&log->lock);
    return fits;
}

static uint64_t *slot_of(Log *log, uint64_t key) {
    size_t at = key % KEY_SLOTS;
    while (log->keys[at] && log->keys[at] != key) at = (at + 1) % KEY_SLOTS;
    return &log->keys[at];
}

static bool is_described(Log *log, uint64_t key) { return *slot_of(log, key) == key; }

static bool describe(Log *log, int kind, uint64_t key, const void *payload, size_t size) {
    if (log->key_count >= KEY_SLOTS * 7 / 8) return false;
    if (!append(log, (Record){.kind = kind, .key = key, .extra = size}, payload, size)) return false;
    *slot_of(log, key) = key;
    log->key_count++;
    return true;
}

static bool forget_descriptions(Log *log) {
    if (!append(log, (Record){.kind = FORGET}, NULL, 0)) return false;
    memset(log->keys, 0, sizeof log->keys);
    log->key_count = 0;
    return true;
}
