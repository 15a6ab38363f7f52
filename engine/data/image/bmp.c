/* BMP, through stb_image. */
#include "engine/data/image/decoding.h"

#include <endian.h>
#include <string.h>

enum { PIXELS_AT = 10, HEADER_SIZE_AT = 14, OLDEST_HEADER_BYTES = 12 };

static uint32_t number_at(const uint8_t *bytes, size_t offset)
{
    uint32_t number;
    memcpy(&number, bytes + offset, sizeof number);
    return le32toh(number);
}

/* Two letters are too few to go by, so the size of its header counts too. */
bool cal_bmp_sniff(const cal_file_head *head)
{
    uint32_t size_bytes = number_at(head->bytes, HEADER_SIZE_AT);
    return !memcmp(head->bytes, "BM", 2) && head->size_bytes > HEADER_SIZE_AT + size_bytes &&
           size_bytes >= OLDEST_HEADER_BYTES && size_bytes <= 124 && size_bytes % 4 == 0;
}

/* stb_image would paint what is missing from a file black. */
static cal_status check(cal_image_decoding *d)
{
    uint32_t header_bytes = number_at(d->bytes, HEADER_SIZE_AT);
    if (header_bytes < 40)
        return cal_image_damaged(d, "it has the header of OS/2");
    int64_t width = (int32_t)number_at(d->bytes, 18);
    int64_t height = llabs((int32_t)number_at(d->bytes, 22));
    uint32_t bits = number_at(d->bytes, 26) >> 16, compression = number_at(d->bytes, 30);
    uint64_t start = number_at(d->bytes, PIXELS_AT);
    if (compression == 1 || compression == 2)
        return cal_image_damaged(d, "it is a run-length encoded BMP");
    if (width < 1 || height < 1 || bits < 1 || bits > 32 || start < HEADER_SIZE_AT + header_bytes)
        return cal_image_damaged(d, "its header is impossible");
    CAL_TRY(cal_image_check_size((size_t)width, (size_t)height, d->label, d->limits, d->err));
    uint64_t row_bytes = ((uint64_t)width * bits + 7) / 8;
    if (start + (row_bytes + 3) / 4 * 4 * (uint64_t)(height - 1) + row_bytes > d->size_bytes)
        return cal_image_damaged(d, "it ends early");
    return cal_image_begin(d, (size_t)width, (size_t)height);
}

cal_status cal_bmp_read(cal_image_decoding *d)
{
    CAL_TRY(check(d));
    return cal_image_read_with_stb(d);
}
