/* Plain text. Its table has a row for each line that is not blank. */
#include "engine/data/formats/csv.h"
#include "engine/data/formats/formats.h"
#include "engine/data/formats/utf8.h"

#include <string.h>

/* Text in an older encoding counts too, so that the error can name that as the cause. */
bool cal_text_sniff(const cal_file_head *head)
{
    cal_file_head text = cal_utf8_head(head);
    size_t controls = 0, undecoded = 0;
    CAL_EACH (byte, text.bytes, text.size_bytes) {
        if (*byte == 0)
            return false;
        controls += *byte < ' ' && (*byte < '\t' || *byte > '\r');
        undecoded += (char)*byte == CAL_UNDECODED;
    }
    return text.size_bytes > strspn((const char *)text.bytes, " \t\n") &&
           controls * 32 <= text.size_bytes && undecoded * 5 <= text.size_bytes;
}

typedef struct {
    const cal_reading *reading;
    cal_table *table;
    uint64_t start, end; /* of the line so far */
    bool has_words, after_blank;
    cal_extent cells;
} indexer;

static cal_status end_line(indexer *ix, uint64_t end, cal_error *err)
{
    cal_table *table = ix->table;
    if (ix->has_words) {
        cal_text line = {.first = cal_extent_slice(table->text, ix->start, end - ix->start)};
        CAL_TRY(cal_spill_append(ix->reading->spill, &line, sizeof line, &ix->cells, err));
        table->breaks += ix->after_blank && table->records > 0;
        table->records++;
    }
    ix->after_blank = !ix->has_words;
    ix->has_words = false;
    ix->start = ix->end;
    return CAL_OK;
}

static cal_status add_part(void *user, const char *part, size_t size_bytes, cal_error *err)
{
    indexer *ix = user;
    for (size_t i = 0; i < size_bytes && !ix->has_words; i++)
        ix->has_words = (uint8_t)part[i] > ' ';
    ix->end += size_bytes;
    return part[size_bytes - 1] == '\n' ? end_line(ix, ix->end - 1, err) : CAL_OK;
}

cal_status cal_text_index(const cal_reading *reading, cal_table *out, cal_error *err)
{
    cal_utf8 copy;
    CAL_TRY(cal_utf8_copy(reading, &copy, err));
    cal_extent text = copy.bytes;
    bool is_table = false;
    CAL_TRY(cal_csv_recognize(reading, text, &is_table, err));
    if (is_table)
        return cal_csv_index_text(reading, text, out, err);
    if (copy.undecoded_line)
        return cal_fail(err, CAL_INVALID, "invalid_encoding",
                        "%s is not UTF-8 text at line %zu; save it with the encoding UTF-8",
                        reading->label, copy.undecoded_line);

    *out = (cal_table){.kind = CAL_TABLE_TEXT, .text = text};
    indexer ix = {.reading = reading, .table = out};
    CAL_TRY(cal_lines_visit(text, add_part, &ix, err));
    CAL_TRY(end_line(&ix, ix.end, err));
    cal_column column = {.name = "text"};
    CAL_PUSH(column.chunks, column.chunk_count,
             cal_chunk_of_text(ix.cells, out->records, sizeof(cal_text)));
    CAL_PUSH(out->columns, out->column_count, column);
    return CAL_OK;
}
