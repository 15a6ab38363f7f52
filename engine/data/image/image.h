/* Image files as RGB. Those of 8 bits have the pixels of Pillow's Image.open(f).convert("RGB"), and
 * deeper ones keep all their bits. */
#pragma once

#include "engine/base/limits.h"
#include "engine/data/formats/extent.h"

typedef struct {
    size_t width, height;
    uint8_t *pixels; /* rows of R, G, B; owned */
    int deep_bits;   /* 0 for bytes; else 12 or 16, and `pixels` holds uint16_t values */
} cal_image;

static inline size_t cal_image_pixel_bytes(const cal_image *image)
{
    return image->deep_bits ? 3 * sizeof(uint16_t) : 3;
}

static inline uint16_t *cal_image_deep(const cal_image *image)
{
    return (uint16_t *)(void *)image->pixels;
}

bool cal_bmp_sniff(const cal_file_head *head);
bool cal_gif_sniff(const cal_file_head *head);
bool cal_jpeg_sniff(const cal_file_head *head);
bool cal_png_sniff(const cal_file_head *head);
bool cal_tiff_sniff(const cal_file_head *head);
bool cal_webp_sniff(const cal_file_head *head);

/* Without `decode`, reads only the size. *out starts zeroed; clear it after a failure too. */
cal_status cal_image_read(cal_extent file, const char *label, const cal_limits *limits, bool decode,
                          cal_image *out, cal_error *err);

/* Allocates zeroed pixels for an image whose size is set. */
cal_status cal_image_allocate(cal_image *image, cal_error *err);
void cal_image_clear(cal_image *image);

cal_status cal_image_check_size(size_t width, size_t height, const char *label,
                                const cal_limits *limits, cal_error *err);
