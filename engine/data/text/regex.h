/* The regular expressions of a tokenizer.json. They run on Oniguruma, as in the `tokenizers`
 * package, because other engines read some of the same syntax otherwise. */
#pragma once

#include "engine/data/text/tokenizer.h"

typedef struct cal_regex cal_regex;

cal_status cal_regex_compile(const char *regex, cal_regex **out, cal_error *err);
cal_status cal_regex_literal(const char *text, cal_regex **out, cal_error *err);

/* From {"String": ...} or {"Regex": ...}. */
cal_status cal_regex_read(const json_t *json, cal_regex **out, cal_error *err);
void cal_regex_free(cal_regex *pattern);

/* Visits all of the text in order, as matches and the stretches between them. Only a match can be
 * empty. */
typedef cal_status (*cal_match_visit)(void *user, size_t start, size_t end, bool matched,
                                      cal_error *err);
cal_status cal_regex_scan(const cal_regex *pattern, cal_span text, cal_match_visit each, void *user,
                          cal_error *err);
