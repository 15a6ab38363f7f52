/* What the readers of image formats share. */
#pragma once

#include "engine/data/image/image.h"

#include <setjmp.h>

typedef struct {
    uint8_t *bytes; /* a copy of all of the file, and then a NUL */
    size_t size_bytes;
    const char *label;
    const cal_limits *limits;
    bool decode;
    cal_image *image;
    cal_error *err;
    jmp_buf escape; /* for libjpeg and libpng, which report errors by longjmp */
} cal_image_decoding;

/* Checks and sets the size, and allocates the pixels if they are wanted. */
cal_status cal_image_begin(cal_image_decoding *d, size_t width, size_t height);
cal_status cal_image_damaged(const cal_image_decoding *d, const char *reason);

/* Fills the pixels, whose size is set, with what stb_image decodes. */
cal_status cal_image_read_with_stb(cal_image_decoding *d);

/* Each ink is inverted, so that 255 is none of it. The rounding is Pillow's. */
void cal_inks_to_rgb(const uint8_t *inks, size_t width, uint8_t *out);

cal_status cal_bmp_read(cal_image_decoding *d);
cal_status cal_gif_read(cal_image_decoding *d);
cal_status cal_jpeg_read(cal_image_decoding *d);
cal_status cal_png_read(cal_image_decoding *d);
cal_status cal_tiff_read(cal_image_decoding *d);
cal_status cal_webp_read(cal_image_decoding *d);
