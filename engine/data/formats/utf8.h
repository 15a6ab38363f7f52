/* The one place where a data file's bytes become text. iconv reads them as UTF-16 if they start
 * with its byte-order mark, and else as UTF-8. What comes out is UTF-8 with line feeds and no
 * marks. */
#pragma once

#include "engine/data/formats/table.h"

/* Stands for each byte that could not be decoded, and is never part of UTF-8. Whoever takes the
 * text around it as a sample refuses it; a table of numbers can do without its header's accents. */
#define CAL_UNDECODED '\xff'

typedef struct {
    cal_extent bytes;
    size_t undecoded_line; /* the first with CAL_UNDECODED, or 0 */
} cal_utf8;

/* Copies the file to the spill of strings. Fails at a NUL. */
cal_status cal_utf8_copy(const cal_reading *reading, cal_utf8 *out, cal_error *err);

/* As much of the head's text as a head has room for. */
cal_file_head cal_utf8_head(const cal_file_head *head);

/* Visits the text in order. A part holds no line feed but at its end, and a long line comes in
 * several parts. */
typedef cal_status (*cal_line_visit)(void *user, const char *part, size_t size_bytes,
                                     cal_error *err);
cal_status cal_lines_visit(cal_extent text, cal_line_visit each, void *user, cal_error *err);
