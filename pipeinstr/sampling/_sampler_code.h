/* Copies what is needed of a code object, which may be freed at any moment, and describes places in it. */

#define CODE_SLOTS 4096
#define MAX_NAME_CHARACTERS 1024
#define MAX_TABLE_BYTES (1 << 20)
#define MAX_TRUST_NS 100000000
#define NO_NUMBER (-1)
#define MAX_PLACES 40000

#if PY_VERSION_HEX >= 0x030b0000
#define CODE_HEADER_BYTES offsetof(PyCodeObject, co_code_adaptive)
#define NAME_OF(code) ((code)->co_qualname)
#else
#define CODE_HEADER_BYTES sizeof(PyCodeObject)
#define NAME_OF(code) ((code)->co_name)
#endif

enum { IN_PROGRAM, IN_LIBRARY, IN_IMPORT }; /* a first guess, which only says how much of a stack to keep */

typedef struct {
    uint64_t header_hash, contents_hash;
    int64_t first_seen_ns, checked_ns;
    int kind;
} KnownCode;

typedef struct {
    int32_t line, end_line, column, end_column;
} Position;

/* One instruction of one function. */
typedef struct {
    Position position;
    int32_t first_line, order, opcode, is_coroutine, is_marked, file_width, file_bytes, name_width, name_bytes;
    char text[2 * 4 * MAX_NAME_CHARACTERS]; /* the file, then the name */
} Place;

typedef struct {
    KnownCode known[CODE_SLOTS];
    char library_folder[1024], own_folder[1024];
    Numbering places;
    Text places_as_json;
    /* The latest copy: */
    Place place;
    size_t table_size;
    uint8_t table[MAX_TABLE_BYTES];
} Codes;

static uint64_t hash_of_header(Address address, const PyCodeObject *code) {
    uint64_t hash = mix(mix(address, (Address)code->co_filename), (Address)NAME_OF(code));
    hash = mix(mix(mix(hash, (Address)code->co_linetable), code->co_firstlineno), code->co_flags);
#if PY_VERSION_HEX >= 0x030c0000
    hash = mix(hash, code->co_version);
#endif
#if PY_VERSION_HEX >= 0x030b0000
    return mix(hash, code->ob_base.ob_size);
#else
    return mix(hash, (Address)code->co_code);
#endif
}

static bool copy_string(PyObject *string, char *into, int32_t *width, int32_t *bytes) {
    PyASCIIObject head;
    if (!read_memory(&head, (Address)string, sizeof head)) return false;
    if (head.ob_base.ob_type != &PyUnicode_Type || !head.state.compact) { /* a subclass keeps its text elsewhere */
        *into = '?', *width = *bytes = 1;
        return true;
    }
    *width = head.state.kind;
    if (!is_live(&head, &PyUnicode_Type) || head.length < 0) return false;
    if (*width != 1 && *width != 2 && *width != 4) return false;
    *bytes = (int32_t)Py_MIN(head.length, MAX_NAME_CHARACTERS) * *width;
    size_t start = head.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    return read_memory(into, (Address)string + start, *bytes);
}

/* Copies the names and the line table. Gives a hash of them, or 0 if the object went away meanwhile. */
static uint64_t copy_code(Codes *codes, Address address, const PyCodeObject *code) {
    Place *place = &codes->place;
    PyVarObject table;
    PyCodeObject again;
    if (!copy_string(code->co_filename, place->text, &place->file_width, &place->file_bytes)) return 0;
    if (!copy_string(NAME_OF(code), place->text + place->file_bytes, &place->name_width, &place->name_bytes)) return 0;
    if (!read_memory(&table, (Address)code->co_linetable, sizeof table) || table.ob_size < 0) return 0;
    codes->table_size = Py_MIN(table.ob_size, MAX_TABLE_BYTES);
    Address table_start = (Address)code->co_linetable + offsetof(PyBytesObject, ob_sval);
    if (!read_memory(codes->table, table_start, codes->table_size)) return 0;
    if (!read_memory(&again, address, CODE_HEADER_BYTES) || !is_live(&again, &PyCode_Type)) return 0;
    if (hash_of_header(address, &again) != hash_of_header(address, code)) return 0;
    place->first_line = code->co_firstlineno;
    place->is_coroutine = (code->co_flags & CO_COROUTINE) != 0;
    uint64_t hash = mix(mix(place->first_line, place->file_bytes), code->co_flags);
    hash = mix_bytes(hash, place->text, place->file_bytes + place->name_bytes);
    return mix_bytes(hash, codes->table, codes->table_size);
}

static bool has_prefix(const Place *place, const char *prefix) {
    size_t size = strlen(prefix);
    return size && size <= (size_t)place->file_bytes && !memcmp(place->text, prefix, size);
}

static bool has_part(const Place *place, const char *part) { return memmem(place->text, place->file_bytes, part, strlen(part)); }

static int kind_of_file(const Codes *codes) {
    const Place *place = &codes->place;
    if (has_prefix(place, "<frozen importlib")) return IN_IMPORT;
    if (has_prefix(place, codes->own_folder)) return IN_PROGRAM; /* what lies just below a wrapper is wanted too */
    bool is_installed = has_part(place, "site-packages/") || has_part(place, "dist-packages/");
    return is_installed || has_prefix(place, "<frozen") || has_prefix(place, codes->library_folder) ? IN_LIBRARY : IN_PROGRAM;
}

static KnownCode *known_code(Codes *codes, Address address) { return &codes->known[mix(0, address) % CODE_SLOTS]; }

/* Identifies a code object by its contents, or gives 0.
 *
 * The header is compared at every look. That is not quite enough before Python 3.12, which numbers code objects: one
 * made just after another was freed may get its address and the addresses of its names too. So the contents are also
 * compared, at every look while the object is young, and less often as it proves to be long-lived. */
static uint64_t identify_code(Codes *codes, Address address, const PyCodeObject *code, int64_t now) {
    uint64_t header_hash = hash_of_header(address, code);
    KnownCode *known = known_code(codes, address);
    int64_t trusted_ns = Py_MIN((known->checked_ns - known->first_seen_ns) / 16, MAX_TRUST_NS);
    if (known->header_hash == header_hash && now - known->checked_ns <= trusted_ns) return known->contents_hash;
    uint64_t contents_hash = copy_code(codes, address, code);
    if (!contents_hash) return 0;
    if (known->header_hash != header_hash || known->contents_hash != contents_hash)
        *known = (KnownCode){header_hash, contents_hash, now, now, kind_of_file(codes)};
    known->checked_ns = now;
    return contents_hash;
}

/* Steps through a line table. Offsets count code units of two bytes. */
typedef struct {
    const uint8_t *next, *end;
    uint32_t line; /* unsigned, so that garbage may overflow it */
    int start, stop;
    Position position;
} Cursor;

static Cursor first_of_table(const Codes *codes) {
    return (Cursor){codes->table, codes->table + codes->table_size, .line = codes->place.first_line};
}

static uint32_t next_byte(Cursor *cursor) { return cursor->next < cursor->end ? *cursor->next++ : 0; }

#if PY_VERSION_HEX >= 0x030b0000

static uint32_t next_number(Cursor *cursor) {
    uint32_t number = 0, byte = 64;
    for (int shift = 0; byte & 64 && shift < 32; shift += 6) number |= ((byte = next_byte(cursor)) & 63) << shift;
    return number;
}

/* The format is in CPython's Objects/locations.md, later InternalDocs/code_objects.md. */
static bool advance(Cursor *cursor) {
    if (cursor->next >= cursor->end) return false;
    uint32_t first = next_byte(cursor), form = first >> 3 & 15, more_lines = 0, column = -1, end_column = -1;
    cursor->start = cursor->stop;
    cursor->stop += (first & 7) + 1;
    if (form < 10) {
        uint32_t second = next_byte(cursor);
        column = form * 8 + (second >> 4 & 7);
        end_column = column + (second & 15);
    } else if (form < 13) {
        cursor->line += form - 10;
        column = next_byte(cursor);
        end_column = next_byte(cursor);
    } else if (form < 15) {
        uint32_t change = next_number(cursor);
        cursor->line += change & 1 ? -(change >> 1) : change >> 1;
        if (form == 14) {
            more_lines = next_number(cursor);
            column = next_number(cursor) - 1;
            end_column = next_number(cursor) - 1;
        }
    }
    uint32_t line = form == 15 ? 0 : cursor->line;
    cursor->position = (Position){line, line + more_lines, column, end_column};
    return true;
}

/* The unspecialised opcode of the instruction that covers `offset`. An earlier instruction begins at `start`. */
static int opcode_at(Address address, const PyCodeObject *code, int start, int offset) {
    uint8_t units[128][2];
    /* Before Python 3.13, a caller's offset may be in the cache entries that follow its instruction. */
    if (PY_VERSION_HEX >= 0x030d0000) start = offset;
    int count = offset - start + 1, opcode = 0;
    if (count > 128 || !read_memory(units, address + CODE_HEADER_BYTES + 2 * start, 2 * count)) return 0;
    for (int at = 0; at < count; at += 1 + _PyOpcode_Caches[opcode]) {
        opcode = _PyOpcode_Deopt[units[at][0]];
#if PY_VERSION_HEX >= 0x030c0000
        if (opcode == INSTRUMENTED_CALL) opcode = CALL;
        if (opcode == INSTRUMENTED_FOR_ITER) opcode = FOR_ITER;
        if (opcode == INSTRUMENTED_LINE || opcode == INSTRUMENTED_INSTRUCTION) return 0; /* a tracer has hidden it */
#endif
    }
    return opcode;
}

#else

/* The format is in CPython's Objects/lnotab_notes.txt. */
static bool advance(Cursor *cursor) {
    if (cursor->next >= cursor->end) return false;
    cursor->start = cursor->stop;
    cursor->stop += next_byte(cursor) / 2;
    int8_t change = (int8_t)next_byte(cursor);
    uint32_t line = change == -128 ? 0 : (cursor->line += change);
    cursor->position = (Position){line, line, NO_NUMBER, NO_NUMBER};
    return true;
}

static int opcode_at(Address address, const PyCodeObject *code, int start, int offset) {
    uint8_t opcode;
    return read_memory(&opcode, (Address)code->co_code + offsetof(PyBytesObject, ob_sval) + 2 * offset, 1) ? opcode : 0;
}

#endif

static bool is_same_position(Position one, Position other) { return !memcmp(&one, &other, sizeof one); }

/* Fills in the latest copy's place for an offset. The twin of _decode_frame in sampling/frames.py. */
static void locate(Codes *codes, Address address, const PyCodeObject *code, int offset) {
    Place *place = &codes->place;
    Position unknown = {0, 0, NO_NUMBER, NO_NUMBER}, position = unknown, before = unknown;
    int start = 0; /* of the run of instructions that share the position */
    Cursor cursor = first_of_table(codes);
    while (cursor.stop <= offset && advance(&cursor))
        if (!is_same_position(cursor.position, position)) before = position, position = cursor.position, start = cursor.start;
    if (cursor.stop <= offset) position = unknown, start = offset;
    place->position = position;
    place->opcode = opcode_at(address, code, start, offset);
    place->order = 2 * offset;
#ifdef YIELD_FROM
    if (place->opcode == YIELD_FROM) place->order -= 2;
#endif
    if (position.column == NO_NUMBER) return;
    cursor = first_of_table(codes);
    for (Position previous = unknown; advance(&cursor); previous = cursor.position)
        if (is_same_position(cursor.position, position) && is_same_position(previous, before)) break;
    place->order = 2 * cursor.start;
}

static const char *action_of(int opcode) {
    switch (opcode) {
    case FOR_ITER:
        return "\"next\",";
#if PY_VERSION_HEX < 0x030b0000
    case CALL_FUNCTION: case CALL_FUNCTION_KW: case CALL_METHOD:
#else
    case CALL:
#endif
#ifdef PRECALL
    case PRECALL:
#endif
#ifdef CALL_KW
    case CALL_KW:
#endif
    case CALL_FUNCTION_EX:
        return "\"call\",";
    }
    return "\"\",";
}

/* Every other character is escaped, also the lone surrogates that stand for undecodable bytes in a file's name. */
static void add_string(Text *text, const char *characters, int width, int bytes) {
    add_words(text, "\"");
    for (int at = 0; at < bytes; at += width) {
        uint32_t point = 0;
        char escaped[16];
        memcpy(&point, characters + at, width);
        if (point >= ' ' && point <= '~' && point != '"' && point != '\\') {
            add_bytes(text, characters + at, 1);
            continue;
        }
        uint32_t beyond = (point - 0x10000) & 0xfffff;
        if (point > 0xffff)
            snprintf(escaped, sizeof escaped, "\\u%04x\\u%04x", 0xd800 + (beyond >> 10), 0xdc00 + (beyond & 0x3ff));
        else
            snprintf(escaped, sizeof escaped, "\\u%04x", point);
        add_words(text, escaped);
    }
    add_words(text, "\",");
}

/* The fields of a Frame in model/frames.py. */
static void add_place_as_json(Text *text, const Place *place) {
    Position position = place->position;
    int line = position.line ? position.line : place->first_line;
    add_words(text, "[");
    add_string(text, place->text, place->file_width, place->file_bytes);
    add_string(text, place->text + place->file_bytes, place->name_width, place->name_bytes);
    int numbers[] = {place->first_line, line, position.end_line ? position.end_line : line};
    for (int at = 0; at < 3; at++) add_number(text, numbers[at]);
    if (position.column < 0 || position.end_column < 0)
        add_words(text, "null,null,");
    else
        add_number(text, position.column), add_number(text, position.end_column);
    add_number(text, place->order);
    add_words(text, action_of(place->opcode));
    add_words(text, place->is_coroutine ? "true," : "false,");
    add_words(text, place->is_marked ? "true]," : "false],");
}

enum { NO_ROOM, CODE_HAS_GONE = -1 };

/* The number of a place in the code that was identified as `identity`. */
static int64_t place_number(Codes *codes, Address address, const PyCodeObject *code, uint64_t identity, int offset,
                            bool is_marked, bool may_add) {
    uint64_t key = mix(identity, 2 * offset + is_marked);
    uint32_t number = number_of(&codes->places, key);
    if (number || !may_add || codes->places.count >= MAX_PLACES) return number;
    if (copy_code(codes, address, code) != identity) {
        known_code(codes, address)->header_hash = 0;
        return CODE_HAS_GONE;
    }
    locate(codes, address, code, offset);
    codes->place.is_marked = is_marked;
    Text *text = &codes->places_as_json;
    size_t size = text->size;
    add_place_as_json(text, &codes->place);
    if (text->has_failed || !(number = add_key(&codes->places, key))) text->size = size, text->has_failed = false;
    return number;
}
