/* Reads nested lists of numbers, and text, from JSON text as a stream.
 *
 * jansson would hold the whole document, at some 40 bytes a number, and refuses the NaN and
 * Infinity that Python writes. The reading's file is what cal_utf8_copy() wrote. */
#pragma once

#include "engine/data/formats/buffer.h"
#include "engine/data/formats/table.h"

typedef struct cal_json_scanner cal_json_scanner;

/* Whether a file that starts so may be a JSON object or array. */
bool cal_json_sniff(const cal_file_head *head);

/* The problems of a value that holds objects, and of a text that cannot be used. */
extern const char cal_json_nested[], cal_json_bad_text[];

/* Every later failure goes to *err. */
cal_json_scanner *cal_json_scanner_create(const cal_reading *reading, cal_error *err);
void cal_json_scanner_free(cal_json_scanner *scanner);
CAL_OWNED_TYPE(cal_json_scanner)

/* The next character that is not white space, or EOF. */
int cal_json_peek(cal_json_scanner *scanner);
size_t cal_json_line(const cal_json_scanner *scanner);

/* Calls `each` at every value of the array or object that comes next. It must read that value.
 * `key` is NULL in an array. */
typedef cal_status (*cal_json_visit)(void *user, const char *key);
cal_status cal_json_visit_items(cal_json_scanner *scanner, cal_json_visit each, void *user);

/* Reads any value. One that is a rectangular array of numbers gives int64 or float64 data, valid
 * until the next call; any other sets *problem. */
cal_status cal_json_read_array(cal_json_scanner *scanner, cal_tensor *out, const char **problem);

/* The text of the value just read, if it was a string, a list of two, or a chat: objects that have
 * "content", "value" or "text", which are joined as lines. Returns how many texts, 0 to 2. */
size_t cal_json_texts(const cal_json_scanner *scanner, const cal_buffer **out);

/* Fails with the present line and column. */
cal_status cal_json_unexpected(cal_json_scanner *scanner, const char *expected);
