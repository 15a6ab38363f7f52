/* Names the formats that calibd does not read, so that a refusal can say what a file is. */
#pragma once

#include "engine/data/formats/formats.h"

typedef struct {
    const char *description;    /* to follow "is"; NULL for plain text, and if it is not known */
    cal_file_contents contents; /* what such files hold */
} cal_foreign;

/* Quick, and only for the few formats that libmagic lacks or that could pass for text. */
cal_foreign cal_foreign_by_mark(const cal_file_head *head);

/* Fails, naming the file's format if that is known, and else with `code` and `otherwise`. */
cal_status cal_foreign_refuse(cal_extent file, const char *label, const char *code,
                              const char *otherwise, cal_error *err);

/* Asks libmagic too, which takes about a millisecond. Thread-safe. */
cal_foreign cal_foreign_of(cal_extent file, cal_arena *arena);
