#include "engine/data/formats/json_scanner.h"

#include "engine/base/text.h"
#include "engine/data/formats/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    BUFFER_BYTES = 1 << 16,
    MAX_KEY_BYTES = 4096,
    MAX_STRING_BYTES = 1 << 26,
    MAX_NUMBER_BYTES = 400,
    MAX_DEPTH = 1000, /* whatever the limit says, since nesting uses the stack */
};

typedef union {
    int64_t integer;
    double real;
} number;

struct cal_json_scanner {
    const cal_reading *reading;
    cal_error *err;
    uint64_t position;
    bool read_failed;
    char buffer[BUFFER_BYTES];
    size_t next, end, line, column;
    int depth;

    /* The array being read. Its rank is -1 until the first number or empty list. */
    number *values;
    size_t count, capacity;
    cal_tensor array;
    int level;
    const char *problem;

    /* The text in it. */
    cal_buffer texts[2], quoted;
    size_t strings, others; /* outside objects: strings, and numbers or inner lists */
    size_t text_count;
    bool in_object, bad_text;
    int other_keys; /* the open objects' keys that are not those of a chat's text */
};

const char cal_json_nested[] = "holds objects, and calibd does not look inside them; write JSON "
                               "Lines, with each sample's text or arrays at the top of its record";
const char cal_json_bad_text[] = "holds text that is not UTF-8, has a NUL, or is over 64 MiB; "
                                 "correct it, and save the file with the encoding UTF-8";
static const char ragged[] =
    "has lists of differing lengths within one sample; make it rectangular";

static bool is_space(int c)
{
    return c == ' ' || c == '\n' || c == '\t';
}

/* A line of text may start with "[music]", or "[1] Smith". */
static bool starts_with_tag(const char *line)
{
    size_t end = 1 + strcspn(line + 1, "[]{\",\n");
    if (line[end] != ']')
        return false;
    char *after = NULL;
    (void)strtod(line + 1, &after);
    bool is_value = after == line + end || end == 1 + strspn(line + 1, " \t") ||
                    !strncmp(line, "[true]", 6) || !strncmp(line, "[false]", 7);
    const char *next = line + end + 1 + strspn(line + end + 1, " ");
    return (!is_value && isalpha((uint8_t)line[1])) || isalpha((uint8_t)*next);
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\n");
}

/* An object starts with a name in quotes, which tells it from a line such as "{name} is here". The
 * wrong quotes count, and so does a comment above it, so that the error names those. */
bool cal_json_sniff(const cal_file_head *head)
{
    cal_file_head text = cal_utf8_head(head);
    const char *start = skip_spaces((const char *)text.bytes);
    bool commented = false;
    for (; (*start == '#' || !strncmp(start, "//", 2)) && strchr(start, '\n'); commented = true)
        start = skip_spaces(strchr(start, '\n'));
    if (*start == '{')
        return strchr("\"'}", *skip_spaces(start + 1));
    return *start == '[' && !commented && !starts_with_tag(start);
}

static void refill(cal_json_scanner *s)
{
    cal_extent file = s->reading->file;
    size_t size_bytes = CAL_MIN(file.size_bytes - s->position, BUFFER_BYTES);
    s->read_failed = s->read_failed ||
                     cal_extent_read(file, s->position, s->buffer, size_bytes, s->err) != CAL_OK;
    s->next = 0;
    s->end = s->read_failed ? 0 : size_bytes;
    s->position += s->end;
}

static inline int current(cal_json_scanner *s)
{
    if (s->next == s->end)
        refill(s);
    return s->next < s->end ? (uint8_t)s->buffer[s->next] : EOF;
}

static inline void advance(cal_json_scanner *s)
{
    s->next++;
    s->column++;
}

cal_json_scanner *cal_json_scanner_create(const cal_reading *reading, cal_error *err)
{
    cal_json_scanner *s = cal_alloc(1, sizeof *s);
    s->reading = reading;
    s->err = err;
    s->line = s->column = 1;
    return s;
}

void cal_json_scanner_free(cal_json_scanner *scanner)
{
    if (!scanner)
        return;
    free(scanner->values);
    CAL_EACH (text, scanner->texts, 2)
        cal_buffer_clear(text);
    cal_buffer_clear(&scanner->quoted);
    free(scanner);
}

int cal_json_peek(cal_json_scanner *scanner)
{
    int c = current(scanner);
    for (; is_space(c); c = current(scanner)) {
        advance(scanner);
        if (c == '\n') {
            scanner->line++;
            scanner->column = 1;
        }
    }
    /* A failed read must not pass for the end of the file. */
    return scanner->read_failed ? '\0' : c;
}

size_t cal_json_line(const cal_json_scanner *scanner)
{
    return scanner->line;
}

cal_status cal_json_unexpected(cal_json_scanner *scanner, const char *expected)
{
    int c = current(scanner);
    if (scanner->read_failed)
        return scanner->err->status;
    char found[24] = "the end of the file";
    if (c != EOF)
        (void)snprintf(found, sizeof found, c >= ' ' && c < 0x7f ? "'%c'" : "byte 0x%02x", c);
    return cal_fail(scanner->err, CAL_INVALID, "invalid_dataset",
                    "%s is not valid JSON or JSON Lines: at line %zu, column %zu, expected %s but "
                    "found %s; correct it there",
                    scanner->reading->label, scanner->line, scanner->column, expected, found);
}

/* Keeps up to `most_bytes` of the string in s->quoted, with its quotes and escapes. */
static cal_status scan_string(cal_json_scanner *s, size_t most_bytes)
{
    s->quoted.size_bytes = 0;
    for (bool first = true, escaped = false;; first = false) {
        int c = current(s);
        if (c < ' ')
            return cal_json_unexpected(s, "a closing quote");
        if (s->quoted.size_bytes < most_bytes)
            cal_buffer_add(&s->quoted, &s->buffer[s->next], 1);
        advance(s);
        if (c == '"' && !first && !escaped)
            return CAL_OK;
        escaped = c == '\\' && !escaped;
    }
}

static cal_status read_key(cal_json_scanner *s, json_t **out)
{
    if (cal_json_peek(s) != '"')
        return cal_json_unexpected(s, "a name in double quotes");
    CAL_TRY(scan_string(s, MAX_KEY_BYTES - 1));
    *out = json_loads(s->quoted.bytes, JSON_DECODE_ANY, NULL);
    if (!*out)
        return cal_json_unexpected(s, "the name before this to be UTF-8 and under 4096 bytes");
    if (cal_json_peek(s) != ':')
        return cal_json_unexpected(s, "':'");
    advance(s);
    return CAL_OK;
}

static cal_status visit_item(cal_json_scanner *s, bool keyed, cal_json_visit each, void *user)
{
    if (!keyed)
        return each(user, NULL);
    json_auto_t *key = NULL;
    CAL_TRY(read_key(s, &key));
    return each(user, json_string_value(key));
}

cal_status cal_json_visit_items(cal_json_scanner *scanner, cal_json_visit each, void *user)
{
    int most = CAL_MIN(scanner->reading->limits.json_depth, MAX_DEPTH);
    if (++scanner->depth > most)
        return cal_fail(scanner->err, CAL_TOO_LARGE, "json_too_deep",
                        "%s nests deeper than the limit of %d levels at line %zu; flatten it, or "
                        "raise the limit on JSON nesting",
                        scanner->reading->label, most, scanner->line);
    bool keyed = cal_json_peek(scanner) == '{';
    int closer = keyed ? '}' : ']';
    advance(scanner);
    for (bool first = true; cal_json_peek(scanner) != closer; first = false) {
        if (!first && current(scanner) != ',')
            return cal_json_unexpected(scanner, keyed ? "',' or '}'" : "',' or ']'");
        if (!first)
            advance(scanner);
        CAL_TRY(visit_item(scanner, keyed, each, user));
    }
    advance(scanner);
    scanner->depth--;
    return CAL_OK;
}

static void set_problem(cal_json_scanner *s, const char *problem)
{
    if (!s->problem)
        s->problem = problem;
}

static void set_rank(cal_json_scanner *s, int rank)
{
    if (s->array.shape.rank >= 0 && s->array.shape.rank != rank)
        set_problem(s, ragged);
    s->array.shape.rank = rank;
}

static cal_status add_number(cal_json_scanner *s, number value, bool real)
{
    set_rank(s, s->level);
    if (s->problem)
        return CAL_OK;
    if (s->count == s->capacity) {
        size_t capacity = CAL_MAX(2 * s->capacity, 1024);
        number *values = reallocarray(s->values, capacity, sizeof *values);
        if (!values)
            return cal_fail(s->err, CAL_NO_MEMORY, "out_of_memory",
                            "a sample of %s does not fit in memory", s->reading->label);
        s->values = values;
        s->capacity = capacity;
    }
    if (real && s->array.dtype == CAL_I64) {
        for (size_t i = 0; i < s->count; i++)
            s->values[i].real = (double)s->values[i].integer;
        s->array.dtype = CAL_F64;
    }
    if (!real && s->array.dtype == CAL_F64)
        value.real = (double)value.integer;
    s->values[s->count++] = value;
    return CAL_OK;
}

static bool is_word_character(int c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '.' ||
           c == '-' || c == '+';
}

static cal_status read_word(cal_json_scanner *s)
{
    char word[MAX_NUMBER_BYTES + 1], *end = NULL;
    size_t length = 0;
    for (int c = current(s); is_word_character(c) && length < MAX_NUMBER_BYTES; c = current(s)) {
        word[length++] = (char)c;
        advance(s);
    }
    word[length] = '\0';
    if (length == 0)
        return cal_json_unexpected(s, "a value");

    errno = 0;
    number value = {.integer = strtoll(word, &end, 10)};
    if (!*end && !errno)
        return add_number(s, value, false);
    value.real = strtod(word, &end);
    if (!*end)
        return add_number(s, value, true);
    if (cal_equal(word, "true") || cal_equal(word, "false"))
        return add_number(s, (number){.integer = word[0] == 't'}, false);
    if (!cal_equal(word, "null"))
        return cal_json_unexpected(s, "a number, true, false or null just before this");
    set_problem(s, "holds null; give a number, or NaN for a missing one");
    return CAL_OK;
}

static cal_status read_value(cal_json_scanner *s);

typedef struct {
    cal_json_scanner *scanner;
    int64_t length;
} list_state;

static cal_status read_item(void *user, const char *key)
{
    list_state *list = user;
    cal_json_scanner *s = list->scanner;
    list->length++;
    bool is_other = key && !cal_is_one_of(key, CAL_NAMES("content", "value", "text"));
    s->others += !key && !s->in_object && cal_json_peek(s) != '"';
    s->in_object |= key != NULL;
    s->other_keys += is_other;
    cal_status status = read_value(s);
    s->other_keys -= is_other;
    return status;
}

static cal_status read_list(cal_json_scanner *s)
{
    list_state list = {.scanner = s};
    int axis = s->level++;
    /* One axis is kept free for the samples. */
    if (s->level >= CAL_MAX_RANK)
        set_problem(s, "has more than 12 axes; reshape it");
    CAL_TRY(cal_json_visit_items(s, read_item, &list));
    if (list.length == 0)
        set_rank(s, s->level);
    s->level--;
    if (s->problem)
        return CAL_OK;
    int64_t *length = &s->array.shape.dims[axis];
    if (*length >= 0 && *length != list.length)
        set_problem(s, ragged);
    *length = list.length;
    return CAL_OK;
}

static cal_status read_string(cal_json_scanner *s)
{
    bool wanted = s->in_object ? s->other_keys == 0 : s->others == 0 && s->strings < 2;
    s->strings += !s->in_object;
    CAL_TRY(scan_string(s, wanted ? MAX_STRING_BYTES : 0));
    if (!wanted)
        return CAL_OK;
    json_auto_t *string = json_loads(s->quoted.bytes, JSON_DECODE_ANY, NULL);
    cal_buffer *text = &s->texts[s->in_object ? 0 : s->strings - 1];
    s->bad_text |= !string || text->size_bytes > MAX_STRING_BYTES;
    if (!s->bad_text) {
        cal_buffer_add(text, "\n", text->size_bytes > 0);
        cal_buffer_add(text, json_string_value(string), json_string_length(string));
    }
    return CAL_OK;
}

static cal_status read_value(cal_json_scanner *s)
{
    switch (cal_json_peek(s)) {
    case '{':
        set_problem(s, cal_json_nested);
        return read_list(s);
    case '[':
        return read_list(s);
    case '"':
        set_problem(s, "holds a list of strings; write numbers without quotes, and give a sample "
                       "one text or a pair");
        return read_string(s);
    default:
        return read_word(s);
    }
}

cal_status cal_json_read_array(cal_json_scanner *scanner, cal_tensor *out, const char **problem)
{
    scanner->array = (cal_tensor){.dtype = CAL_I64, .shape.rank = -1};
    for (int axis = 0; axis < CAL_MAX_RANK; axis++)
        scanner->array.shape.dims[axis] = -1;
    scanner->count = 0;
    scanner->problem = NULL;
    scanner->texts[0].size_bytes = scanner->texts[1].size_bytes = 0;
    scanner->strings = scanner->others = 0;
    scanner->in_object = scanner->bad_text = false;
    bool is_list = cal_json_peek(scanner) == '[';
    CAL_TRY(read_value(scanner));
    if (scanner->in_object)
        scanner->text_count = scanner->strings == 0 && scanner->texts[0].size_bytes > 0;
    else
        scanner->text_count =
            scanner->others == 0 && scanner->strings == 1U + is_list ? scanner->strings : 0;
    if (scanner->bad_text) {
        scanner->problem = cal_json_bad_text;
        scanner->text_count = 0;
    }
    scanner->array.data = scanner->values;
    *problem = scanner->problem;
    *out = scanner->problem ? (cal_tensor){0} : scanner->array;
    return CAL_OK;
}

size_t cal_json_texts(const cal_json_scanner *scanner, const cal_buffer **out)
{
    *out = scanner->texts;
    return scanner->text_count;
}
