/* How text is made into a model's sequences, from the fit's options and the model's own files. */
#pragma once

#include "engine/data/feed/binding.h"
#include "engine/data/text/tokenizer.h"

typedef struct cal_text_settings {
    const cal_tokenizer *tokenizer;
    size_t length;             /* the most tokens in a sample, special ones included */
    bool pad;                  /* to that length */
    bool pads_left, cuts_left; /* the end at which padding is added, and text is dropped */
    bool join;                 /* texts run on from one sample into the next */
    int32_t pad_id, end_id;    /* the second is -1 if it is not known */
    int32_t pad_type;
    int64_t first_position;
    const char *prompt; /* goes before each text; may be empty */
} cal_text_settings;

/* *out borrows from the model's files (companions.h). */
cal_status cal_text_settings_load(cal_binding *binding, const cal_port *ids, cal_text_settings *out,
                                  cal_error *err);
