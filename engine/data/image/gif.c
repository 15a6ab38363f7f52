/* GIF, through stb_image. An animation gives its first frame, as in Pillow. */
#include "engine/data/image/decoding.h"

#include <string.h>

enum { SCREEN_END = 13, FRAME_HEADER_BYTES = 10, EXTENSION = 0x21, FRAME = 0x2c, CONTROL = 0xf9 };

bool cal_gif_sniff(const cal_file_head *head)
{
    return !memcmp(head->bytes, "GIF87a", 6) || !memcmp(head->bytes, "GIF89a", 6);
}

static size_t palette_bytes(uint8_t flags)
{
    return flags & 0x80 ? 6U << (flags & 7) : 0;
}

/* stb_image would paint black both what is missing from a file and what is transparent. So this
 * walks the blocks to the end of the first frame, and makes it opaque on the way. */
static bool has_whole_frame(cal_image_decoding *d)
{
    uint8_t *bytes = d->bytes;
    for (size_t at = SCREEN_END + palette_bytes(bytes[10]); at + FRAME_HEADER_BYTES < d->size_bytes;
         at++) {
        uint8_t kind = bytes[at];
        if (kind != EXTENSION && kind != FRAME)
            return false;
        if (kind == EXTENSION && bytes[at + 1] == CONTROL)
            bytes[at + 3] &= 0xfe;
        at += kind == FRAME ? FRAME_HEADER_BYTES + palette_bytes(bytes[at + 9]) + 1 : 2;
        while (at < d->size_bytes && bytes[at])
            at += bytes[at] + 1U;
        if (kind == FRAME)
            return at < d->size_bytes;
    }
    return false;
}

cal_status cal_gif_read(cal_image_decoding *d)
{
    if (d->size_bytes < SCREEN_END || !has_whole_frame(d))
        return cal_image_damaged(d, "it is a GIF that ends early");
    size_t width = d->bytes[6] | d->bytes[7] << 8, height = d->bytes[8] | d->bytes[9] << 8;
    if (width == 0 || height == 0)
        return cal_image_damaged(d, "it has no pixels");
    CAL_TRY(cal_image_begin(d, width, height));
    return cal_image_read_with_stb(d);
}
