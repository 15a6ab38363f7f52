#include "engine/data/image/decoding.h"

#include "engine/data/formats/foreign.h"

#include <inttypes.h>
#include <stb_image.h>
#include <string.h>

enum { MAX_FILE_BYTES = 1 << 30 };

cal_status cal_image_check_size(size_t width, size_t height, const char *label,
                                const cal_limits *limits, cal_error *err)
{
    uint64_t pixels = 0;
    if (!__builtin_mul_overflow(width, height, &pixels) && pixels <= limits->image_pixels)
        return CAL_OK;
    return cal_fail(err, CAL_TOO_LARGE, "image_too_large",
                    "%s takes %zu x %zu pixels, over the limit of %" PRIu64
                    "; shrink it, or raise the limit on image pixels",
                    label, width, height, limits->image_pixels);
}

cal_status cal_image_allocate(cal_image *image, cal_error *err)
{
    image->pixels = cal_try_alloc(image->height, image->width * cal_image_pixel_bytes(image), err);
    return image->pixels ? CAL_OK : CAL_NO_MEMORY;
}

void cal_image_clear(cal_image *image)
{
    free(image->pixels);
    *image = (cal_image){0};
}

cal_status cal_image_begin(cal_image_decoding *d, size_t width, size_t height)
{
    CAL_TRY(cal_image_check_size(width, height, d->label, d->limits, d->err));
    d->image->width = width;
    d->image->height = height;
    return d->decode ? cal_image_allocate(d->image, d->err) : CAL_OK;
}

cal_status cal_image_damaged(const cal_image_decoding *d, const char *reason)
{
    return cal_fail(d->err, CAL_INVALID, "invalid_image",
                    "%s is a damaged or unsupported image (%s); replace or remove it", d->label,
                    reason);
}

cal_status cal_image_read_with_stb(cal_image_decoding *d)
{
    if (!d->decode)
        return CAL_OK;
    int width = 0, height = 0;
    uint8_t *pixels = stbi_load_from_memory(d->bytes, (int)d->size_bytes, &width, &height, NULL, 3);
    bool read = pixels && (size_t)width == d->image->width && (size_t)height == d->image->height;
    if (read)
        memcpy(d->image->pixels, pixels, d->image->width * d->image->height * 3);
    stbi_image_free(pixels);
    return read ? CAL_OK : cal_image_damaged(d, "its pixels cannot be read");
}

void cal_inks_to_rgb(const uint8_t *inks, size_t width, uint8_t *out)
{
    for (size_t x = 0; x < width; x++, inks += 4) {
        for (int channel = 0; channel < 3; channel++) {
            int product = (255 - inks[channel]) * inks[3] + 128;
            *out++ = (uint8_t)(inks[3] - (((product >> 8) + product) >> 8));
        }
    }
}

cal_status cal_image_read(cal_extent file, const char *label, const cal_limits *limits, bool decode,
                          cal_image *out, cal_error *err)
{
    static const struct {
        bool (*sniff)(const cal_file_head *head);
        cal_status (*read)(cal_image_decoding *d);
    } readers[] = {{cal_jpeg_sniff, cal_jpeg_read}, {cal_png_sniff, cal_png_read},
                   {cal_bmp_sniff, cal_bmp_read},   {cal_gif_sniff, cal_gif_read},
                   {cal_webp_sniff, cal_webp_read}, {cal_tiff_sniff, cal_tiff_read}};
    if (file.size_bytes > MAX_FILE_BYTES)
        return cal_fail(err, CAL_TOO_LARGE, "image_too_large",
                        "%s is larger than the limit of 1 GiB for an image's file", label);
    cal_image_decoding d = {
        .label = label, .limits = limits, .decode = decode, .image = out, .err = err};
    cal_file_head head;
    CAL_AUTO char *bytes = NULL;
    CAL_TRY(cal_file_head_read(file, &head, err));
    CAL_TRY(cal_extent_load(file, MAX_FILE_BYTES, &bytes, &d.size_bytes, err));
    d.bytes = (uint8_t *)bytes;
    CAL_EACH (reader, readers, CAL_COUNT(readers))
        if (reader->sniff(&head))
            return reader->read(&d);
    return cal_foreign_refuse(file, label, "invalid_image",
                              "is damaged, or not the image that its name says", err);
}
