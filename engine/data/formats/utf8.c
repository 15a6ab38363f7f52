#include "engine/data/formats/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <utf8proc.h>

enum { BLOCK_BYTES = 1 << 16, BYTE_ORDER_MARK = 0xfeff };

typedef struct {
    iconv_t converter;
    size_t unit_bytes;
    size_t line, undecoded_line, nul_line;
    bool after_return;
} decoder;

static bool decoder_open(const cal_file_head *head, decoder *out)
{
    bool wide = !memcmp(head->bytes, "\xff\xfe", 2) || !memcmp(head->bytes, "\xfe\xff", 2);
    *out = (decoder){iconv_open("WCHAR_T", wide ? "UTF-16" : "UTF-8"), wide ? 2 : 1, .line = 1};
    return (intptr_t)out->converter != -1;
}

/* Each file that was joined into this one may have begun with a byte-order mark. */
static char *put(decoder *d, int32_t code, char *out)
{
    bool dropped = code == BYTE_ORDER_MARK || (code == '\n' && d->after_return);
    d->after_return = code == '\r';
    if (dropped)
        return out;
    if (code >= 0 && code < 0x80) {
        *out = code == '\r' ? '\n' : (char)code;
        d->line += *out == '\n';
        d->nul_line = code || d->nul_line ? d->nul_line : d->line;
        return out + 1;
    }
    if (code > 0 && utf8proc_codepoint_valid(code))
        return out + utf8proc_encode_char(code, (uint8_t *)out);
    d->undecoded_line = d->undecoded_line ? d->undecoded_line : d->line;
    *out = CAL_UNDECODED;
    return out + 1;
}

/* Returns the end of the text in `out`, which needs twice the room of the bytes. A character that
 * they cut short stays in *left, unless they end the file. */
static char *decode(decoder *d, char *bytes, size_t *left, bool ends_file, char *out)
{
    while (*left > 0) {
        wchar_t codes[1024];
        char *end = (char *)codes;
        size_t room = sizeof codes;
        int cause = iconv(d->converter, &bytes, left, &end, &room) == (size_t)-1 ? errno : 0;
        CAL_EACH (code, codes, (sizeof codes - room) / sizeof *codes)
            out = put(d, *code, out);
        if (cause == EINVAL && !ends_file)
            break;
        if (cause == EINVAL || cause == EILSEQ) {
            size_t skipped = CAL_MIN(d->unit_bytes, *left);
            out = put(d, -1, out);
            bytes += skipped;
            *left -= skipped;
        }
    }
    return out;
}

cal_file_head cal_utf8_head(const cal_file_head *head)
{
    cal_file_head bytes = *head, out = {0};
    char text[2 * CAL_HEAD_BYTES];
    decoder d;
    if (!decoder_open(head, &d))
        return bytes;
    char *end = decode(&d, (char *)bytes.bytes, &bytes.size_bytes, false, text);
    iconv_close(d.converter);
    out.size_bytes = CAL_MIN((size_t)(end - text), CAL_HEAD_BYTES);
    memcpy(out.bytes, text, out.size_bytes);
    return out;
}

static cal_status copy(decoder *d, const cal_reading *reading, cal_extent *out, cal_error *err)
{
    cal_extent file = reading->file;
    size_t block_bytes = CAL_MIN(file.size_bytes, BLOCK_BYTES);
    CAL_AUTO char *block = cal_alloc(block_bytes + 1, 3);
    char *text = block + block_bytes;
    for (uint64_t done = 0; done < file.size_bytes;) {
        size_t size_bytes = CAL_MIN(file.size_bytes - done, block_bytes), left = size_bytes;
        CAL_TRY(cal_extent_read(file, done, block, size_bytes, err));
        char *end = decode(d, block, &left, done + size_bytes == file.size_bytes, text);
        if (d->nul_line)
            return cal_fail(err, CAL_INVALID, "invalid_encoding",
                            "%s has a NUL byte at line %zu; remove it, or save the file with the "
                            "encoding UTF-8",
                            reading->label, d->nul_line);
        CAL_TRY(cal_spill_append(reading->strings, text, (size_t)(end - text), out, err));
        done += size_bytes - left;
    }
    return cal_spill_flush(reading->strings, err);
}

cal_status cal_utf8_copy(const cal_reading *reading, cal_utf8 *out, cal_error *err)
{
    cal_file_head head;
    decoder d;
    *out = (cal_utf8){0};
    CAL_TRY(cal_file_head_read(reading->file, &head, err));
    if (!decoder_open(&head, &d))
        return cal_fail_errno(err, "cannot decode %s", reading->label);
    cal_status status = copy(&d, reading, &out->bytes, err);
    iconv_close(d.converter);
    out->undecoded_line = d.undecoded_line;
    return status;
}

cal_status cal_lines_visit(cal_extent text, cal_line_visit each, void *user, cal_error *err)
{
    CAL_AUTO char *block = cal_alloc(CAL_MIN(text.size_bytes, BLOCK_BYTES) + 1, 1);
    for (uint64_t done = 0; done < text.size_bytes; done += BLOCK_BYTES) {
        size_t size_bytes = CAL_MIN(text.size_bytes - done, BLOCK_BYTES);
        CAL_TRY(cal_extent_read(text, done, block, size_bytes, err));
        for (const char *at = block, *end = block + size_bytes, *next; at < end; at = next) {
            next = memchr(at, '\n', (size_t)(end - at));
            next = next ? next + 1 : end;
            CAL_TRY(each(user, at, (size_t)(next - at), err));
        }
    }
    return CAL_OK;
}
