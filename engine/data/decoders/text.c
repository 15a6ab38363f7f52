/* Text. For an encoder each text or pair is a sample, and is tokenized when it is read. For a
 * language model all text is tokenized to the spill first, and cut into sequences of one length. */
#include "engine/base/text.h"
#include "engine/data/decoders/decoders.h"
#include "engine/data/decoders/text_settings.h"
#include "engine/data/formats/buffer.h"

#include <string.h>

enum {
    MAX_SAMPLE_BYTES = 1 << 24,
    BLOCK_BYTES = 1 << 20,  /* running text is tokenized so much at a time */
    BYTES_PER_TOKEN = 16,   /* a guess at how much of a long text fills a sample */
    SPARE_TOKENS = 128,     /* between the end of a sample and where its text was cut */
    CHECKED_FOR_LENGTH = 64 /* texts that are tokenized only to see whether any is cut */
};

typedef struct {
    cal_text_settings settings;
    cal_extent stored; /* a cal_text for each sample, or all the ids of running text */
    size_t lead;       /* the special tokens that start each sequence of running text */
} text_plan;

static bool suits(const cal_binding *binding, const cal_bound_table *part)
{
    const cal_table *table = part->table;
    if (table->kind == CAL_TABLE_TEXT)
        return true;
    const cal_slot *slot = cal_binding_ids_input(binding);
    if (!slot)
        return false;
    const cal_column *bound = part->sources[slot - binding->slots].column;
    if (bound && !cal_column_problem(bound) &&
        (bound->chunks[0].rank > 0 || slot->port.shape.rank < 2 ||
         cal_equal(bound->name, slot->array)))
        return false;
    /* A table of numbers may have names in it too. */
    size_t texts = 0, numbers = 0;
    CAL_EACH (column, table->columns, table->column_count)
        if (!bound || bound->scalar || !column->scalar)
            ++*(cal_column_holds_text(column) ? &texts : &numbers);
    int64_t width = slot->port.shape.rank == 2 ? slot->port.shape.dims[1] : -1;
    return texts > 0 && (slot->role == CAL_ROLE_IDS || width < 1 || (size_t)width > numbers);
}

/* Tokenizes `prompt`, followed by up to `size_bytes` of the text. */
static cal_status encode(const cal_tokenizer *tokenizer, const char *prompt, cal_extent text,
                         size_t size_bytes, size_t *used_bytes, cal_ids *out, cal_error *err)
{
    CAL_AUTO char *bytes = NULL;
    size_t end = 0;
    CAL_TRY(cal_extent_load(text, size_bytes + 1, &bytes, &end, err));
    if (end > size_bytes) {
        /* A text is cut after a line, or else before a word, or else between characters. */
        const char *half = bytes + size_bytes / 2, *line = memrchr(half, '\n', size_bytes / 2);
        const char *cut = line ? line + 1 : memrchr(half, ' ', size_bytes / 2);
        for (end = cut ? (size_t)(cut - bytes) : size_bytes; (bytes[end] & 0xc0) == 0x80;)
            end--;
    }
    *used_bytes = end;
    CAL_SCOPED(cal_buffer) whole = {0};
    cal_buffer_add(&whole, prompt, strlen(prompt));
    cal_buffer_add(&whole, bytes, end);
    return cal_tokenizer_encode(tokenizer, (cal_span){whole.bytes, whole.size_bytes}, out, err);
}

/* Gives all of the text's ids, or more than `wanted` of them. */
static cal_status encode_start(const cal_tokenizer *tokenizer, const char *prompt, cal_extent text,
                               size_t wanted, cal_ids *out, cal_error *err)
{
    size_t used_bytes = 0, size_bytes = BYTES_PER_TOKEN * (wanted + SPARE_TOKENS);
    do {
        out->count = 0;
        CAL_TRY(encode(tokenizer, prompt, text, size_bytes, &used_bytes, out, err));
        size_bytes *= 4;
    } while (used_bytes < text.size_bytes && out->count < wanted + SPARE_TOKENS);
    return CAL_OK;
}

typedef struct {
    cal_ids ids, types;
    bool cut;
} sequence;

static void sequence_clear(sequence *s)
{
    cal_ids_clear(&s->ids);
    cal_ids_clear(&s->types);
}

static void add_token(sequence *s, int32_t id, int32_t type)
{
    CAL_PUSH(s->ids.items, s->ids.count, id);
    CAL_PUSH(s->types.items, s->types.count, type);
}

/* The longer text is cut first, as by the `longest_first` of tokenizers. */
static void share_room(size_t room, size_t *first, size_t *second)
{
    size_t *shorter = *first > *second ? second : first,
           *longer = shorter == first ? second : first;
    if (*shorter + *longer <= room)
        return;
    *shorter = CAL_MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static cal_status make_from_text(const cal_text_settings *settings, const cal_text *text,
                                 sequence *out, cal_error *err)
{
    bool pair = text->second.size_bytes > 0;
    const cal_template *template = cal_tokenizer_template(settings->tokenizer, pair);
    size_t specials = 0, wanted = pair || settings->cuts_left ? MAX_SAMPLE_BYTES : settings->length;
    CAL_EACH (item, template->items, template->count)
        specials += item->text < 0;
    if (specials + 1 + pair > settings->length)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "a length of %zu leaves no room for text beside the tokenizer's %zu "
                        "special tokens; raise text.length",
                        settings->length, specials);
    CAL_SCOPED(cal_ids) first = {0};
    CAL_SCOPED(cal_ids) second = {0};
    CAL_TRY(encode_start(settings->tokenizer, settings->prompt, text->first, wanted, &first, err));
    if (pair)
        CAL_TRY(encode_start(settings->tokenizer, "", text->second, wanted, &second, err));
    out->cut = first.count + second.count + specials > settings->length;
    size_t kept[] = {first.count, second.count};
    share_room(settings->length - specials, &kept[0], &kept[1]);
    CAL_EACH (item, template->items, template->count) {
        if (item->text < 0) {
            add_token(out, item->id, item->type);
            continue;
        }
        const cal_ids *ids = item->text == 0 ? &first : &second;
        size_t count = kept[item->text], start = settings->cuts_left ? ids->count - count : 0;
        const int32_t *used = start ? ids->items + start : ids->items;
        CAL_EACH (id, used, count)
            add_token(out, *id, item->type);
    }
    /* A model cannot run on nothing. */
    if (out->ids.count == 0)
        add_token(out, settings->pad_id, 0);
    return CAL_OK;
}

static cal_status make_sequence(const text_plan *plan, size_t sample, sequence *out, cal_error *err)
{
    const cal_text_settings *settings = &plan->settings;
    if (!settings->join) {
        cal_text text;
        CAL_TRY(cal_extent_read(plan->stored, sample * sizeof text, &text, sizeof text, err));
        return make_from_text(settings, &text, out, err);
    }
    CAL_EACH (item, cal_tokenizer_template(settings->tokenizer, false)->items, plan->lead)
        add_token(out, item->id, 0);
    size_t step = settings->length - plan->lead;
    size_t count = CAL_MIN(step, plan->stored.size_bytes / sizeof(int32_t) - sample * step);
    CAL_AUTO int32_t *ids = cal_alloc(count, sizeof *ids);
    CAL_TRY(
        cal_extent_read(plan->stored, sample * step * sizeof *ids, ids, count * sizeof *ids, err));
    CAL_EACH (id, ids, count)
        add_token(out, *id, 0);
    return CAL_OK;
}

typedef struct {
    cal_binding *binding;
    text_plan *plan;
    const cal_table *table;
    bool keeps_rows; /* another array has a row for each of the text's */
    size_t empty, checked;
} gathering;

static cal_status store_ids(gathering *g, const cal_ids *ids, cal_error *err)
{
    return cal_spill_append(&g->binding->dataset->spill, ids->items,
                            ids->count * sizeof *ids->items, &g->plan->stored, err);
}

/* Documents are parted by the token that ends a text, and the fields of one by a line feed. */
static cal_status add_running_text(gathering *g, cal_extent text, bool starts_document,
                                   cal_error *err)
{
    const cal_text_settings *settings = &g->plan->settings;
    CAL_SCOPED(cal_ids) ids = {0};
    if (text.size_bytes == 0)
        return CAL_OK;
    if (g->plan->stored.size_bytes && starts_document && settings->end_id >= 0)
        CAL_PUSH(ids.items, ids.count, settings->end_id);
    else if (g->plan->stored.size_bytes)
        CAL_TRY(cal_tokenizer_encode(settings->tokenizer, (cal_span){"\n", 1}, &ids, err));
    for (size_t used_bytes = 0; text.size_bytes > 0; ids.count = 0) {
        CAL_TRY(encode(settings->tokenizer, "", text, BLOCK_BYTES, &used_bytes, &ids, err));
        CAL_TRY(store_ids(g, &ids, err));
        text = cal_extent_slice(text, used_bytes, text.size_bytes - used_bytes);
    }
    return CAL_OK;
}

static cal_status add_sample(gathering *g, cal_text text, cal_error *err)
{
    const cal_text_settings *settings = &g->plan->settings;
    uint64_t size_bytes = text.first.size_bytes + text.second.size_bytes;
    if (size_bytes == 0 && !g->keeps_rows) {
        g->empty++;
        return CAL_OK;
    }
    if (size_bytes > MAX_SAMPLE_BYTES)
        return cal_fail(err, CAL_TOO_LARGE, "text_too_large",
                        "%s has a text over the limit of %d MiB for one sample; split it into "
                        "lines, or give the fit option {\"text\": {\"join\": true}}",
                        g->table->label, MAX_SAMPLE_BYTES >> 20);
    if (size_bytes > 2 * settings->length && g->checked++ < CHECKED_FOR_LENGTH) {
        CAL_SCOPED(sequence) trial = {0};
        CAL_TRY(make_from_text(settings, &text, &trial, err));
        if (trial.cut)
            cal_binding_note(g->binding, "text_cut",
                             "some texts of %s are longer than %zu tokens, and only their %s "
                             "was used; the fit option {\"text\": {\"length\": N}} sets that",
                             g->table->label, settings->length,
                             settings->cuts_left ? "end" : "start");
    }
    return cal_spill_append(&g->binding->dataset->spill, &text, sizeof text, &g->plan->stored, err);
}

static cal_status add_row(gathering *g, const cal_text_columns *chosen, size_t row, cal_error *err)
{
    cal_text sample = {0};
    bool started = false;
    for (size_t i = 0; i < chosen->count; i++) {
        cal_cell cell = {g->table, chosen->columns[i], row, false};
        cal_text text;
        CAL_TRY(cal_cell_read_text(&cell, &text, err));
        if (g->plan->settings.join) {
            CAL_TRY(add_running_text(g, text.first, !started, err));
            CAL_TRY(add_running_text(g, text.second, false, err));
        }
        started |= text.first.size_bytes > 0;
        sample = i == 0 ? text : (cal_text){sample.first, text.first};
    }
    g->empty += g->plan->settings.join && !started;
    return g->plan->settings.join ? CAL_OK : add_sample(g, sample, err);
}

static cal_status add_rows(gathering *g, const cal_text_columns *chosen, cal_error *err)
{
    size_t rows = g->table->kind == CAL_TABLE_DOCUMENT ? cal_column_rows(chosen->columns[0])
                                                       : g->table->records;
    for (size_t row = 0; row < rows; row++)
        CAL_TRY(add_row(g, chosen, row, err));
    return CAL_OK;
}

/* The first text file stands for all, so that running text goes on from one into the next. */
static cal_status add_text_files(gathering *g, cal_error *err)
{
    const cal_dataset *dataset = g->binding->dataset;
    cal_text_unit unit = g->binding->options.text.unit;
    bool join = g->plan->settings.join;
    bool by_file =
        unit == CAL_UNIT_AUTO ? join || cal_dataset_has_documents(dataset) : unit == CAL_UNIT_FILE;
    if (unit == CAL_UNIT_AUTO && !join && dataset->table_count > 1)
        cal_binding_note(g->binding, "text_unit",
                         "each %s is one sample; the fit option {\"text\": {\"unit\": \"%s\"}} "
                         "says otherwise",
                         by_file ? "text file" : "line of the text files",
                         by_file ? "line" : "file");
    CAL_EACH (table, dataset->tables, dataset->table_count) {
        const cal_column *lines = table->columns;
        g->table = table;
        if (table->kind != CAL_TABLE_TEXT || table->records == 0)
            continue;
        CAL_TRY(!by_file ? add_rows(g, &(cal_text_columns){&lines, 1}, err)
                : join   ? add_running_text(g, table->text, true, err)
                         : add_sample(g, (cal_text){.first = table->text}, err));
    }
    return CAL_OK;
}

static cal_status make_plan(cal_binding *binding, const cal_slot *ids, text_plan **out,
                            cal_error *err)
{
    if (!binding->text_settings) {
        cal_text_settings *settings = cal_arena_alloc(binding->arena, 1, sizeof *settings);
        CAL_TRY(cal_text_settings_load(binding, &ids->port, settings, err));
        binding->text_settings = settings;
    }
    binding->used.text = true;
    text_plan *plan = *out = cal_arena_alloc(binding->arena, 1, sizeof *plan);
    plan->settings = *binding->text_settings;
    const cal_template *template = cal_tokenizer_template(plan->settings.tokenizer, false);
    while (template->items[plan->lead].text < 0 && plan->lead + 1 < plan->settings.length)
        plan->lead++;
    return CAL_OK;
}

/* Returns whether any other slot takes a column of the table. */
static bool fill_sources(const cal_binding *binding, cal_bound_table *part, const cal_slot *ids,
                         cal_source source)
{
    bool others = false;
    for (size_t i = 0; i < binding->slot_count; i++) {
        const cal_slot *slot = &binding->slots[i];
        if (slot == ids || (slot->role >= CAL_ROLE_MASK && slot->role <= CAL_ROLE_POSITIONS &&
                            !slot->constant && !slot->carried_from))
            part->sources[i] = source;
        else
            others |= part->sources[i].column != NULL;
    }
    return others;
}

static size_t count_samples(const text_plan *plan)
{
    if (!plan->settings.join)
        return plan->stored.size_bytes / sizeof(cal_text);
    /* A last sequence of one token would predict nothing. */
    size_t ids = plan->stored.size_bytes / sizeof(int32_t),
           step = plan->settings.length - plan->lead;
    return ids / step + (ids % step > (ids > step));
}

static cal_status bind(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    const cal_slot *ids = cal_binding_ids_input(binding);
    const cal_table *table = part->table;
    if (!ids)
        return cal_fail(err, CAL_INVALID, "missing_input",
                        "%s is text, but the model has no input for token ids; if one takes them, "
                        "say so with the fit option {\"inputs\": {INPUT: \"input_ids\"}}, and if "
                        "the file is a table, name it .csv",
                        table->label);
    part->counted = part->all_noted = true;
    bool is_file = table->kind == CAL_TABLE_TEXT;
    if (is_file && binding->has_read_text_files)
        return CAL_OK;
    binding->has_read_text_files |= is_file;

    gathering g = {.binding = binding, .table = table};
    CAL_TRY(make_plan(binding, ids, &g.plan, err));
    const cal_text_settings *settings = &g.plan->settings;
    const cal_column *lines = table->columns;
    cal_text_columns chosen = {&lines, 1};
    if (!is_file)
        CAL_TRY(cal_text_columns_choose(binding, part, (size_t)(ids - binding->slots),
                                        settings->join, &chosen, err));
    g.keeps_rows = fill_sources(binding, part, ids,
                                (cal_source){chosen.columns[0], .decoder = &cal_text_decoder,
                                             .plan = g.plan, .varies = !settings->pad});
    if (g.keeps_rows && (settings->join || is_file))
        return cal_fail(err, CAL_INVALID, "sample_count_mismatch",
                        "%s has other arrays for the model, or labels, which need each row to be "
                        "one sample; send a table, with the fit option {\"text\": {\"join\": "
                        "false}}",
                        table->label);
    CAL_TRY(is_file ? add_text_files(&g, err) : add_rows(&g, &chosen, err));
    if (g.empty > 0)
        cal_binding_note(binding, "text_missing", "passed over %zu row(s) of %s that have no text",
                         g.empty, table->label);
    part->samples = count_samples(g.plan);
    return cal_spill_flush(&binding->dataset->spill, err);
}

static cal_status describe(const cal_binding *binding, const cal_sample_input *piece,
                           cal_shape *out, cal_error *err)
{
    (void)binding;
    const text_plan *plan = piece->source->plan;
    CAL_SCOPED(sequence) made = {0};
    if (!plan->settings.pad)
        CAL_TRY(make_sequence(plan, piece->cell.row, &made, err));
    *out = (cal_shape){1, {(int64_t)(plan->settings.pad ? plan->settings.length : made.ids.count)}};
    return CAL_OK;
}

/* `token` is the place among the real tokens. As in transformers, padding is at the position before
 * the first if positions do not start at 0, and otherwise at 1 on the left. */
static int64_t position_of(const cal_text_settings *settings, int64_t token, bool real)
{
    if (real)
        return settings->first_position + token;
    return settings->first_position ? settings->first_position - 1 : token < 0 ? 1 : token;
}

static cal_status read_sample(const cal_binding *binding, const cal_sample_input *piece, void *out,
                              cal_error *err)
{
    (void)binding;
    const text_plan *plan = piece->source->plan;
    const cal_text_settings *settings = &plan->settings;
    CAL_SCOPED(sequence) made = {0};
    CAL_TRY(make_sequence(plan, piece->cell.row, &made, err));
    size_t count = cal_shape_count(&piece->shape);
    CAL_AUTO int64_t *values = cal_alloc(count, sizeof *values);
    int64_t padding_before = settings->pads_left ? (int64_t)(count - made.ids.count) : 0;
    for (size_t i = 0; i < count; i++) {
        int64_t token = (int64_t)i - padding_before;
        bool real = token >= 0 && (size_t)token < made.ids.count;
        if (piece->slot->role == CAL_ROLE_MASK)
            values[i] = real;
        else if (piece->slot->role == CAL_ROLE_TYPES)
            values[i] = real ? made.types.items[token] : settings->pad_type;
        else if (piece->slot->role == CAL_ROLE_POSITIONS)
            values[i] = position_of(settings, token, real);
        else
            values[i] = real ? made.ids.items[token] : settings->pad_id;
    }
    return cal_decoder_write(piece, CAL_I64, values, count, out, err);
}

const cal_decoder cal_text_decoder = {
    suits, bind, describe, read_sample,
    "text fills inputs of [batch, length] alone, so give this one in constants, or tokenize the "
    "text yourself"};
