/* What must be released lives outside the function that calls setjmp. */
#include "engine/data/image/decoding.h"

#include <png.h>
#include <string.h>

bool cal_png_sniff(const cal_file_head *head)
{
    return !memcmp(head->bytes, "\x89PNG\r\n", 6);
}

static _Noreturn void give_up(cal_image_decoding *d, const char *reason)
{
    cal_image_damaged(d, reason);
    longjmp(d->escape, 1);
}

static void on_png_error(png_structp png, png_const_charp reason)
{
    give_up(png_get_error_ptr(png), reason);
}

static void on_png_warning(png_structp png, png_const_charp reason)
{
    (void)png;
    (void)reason;
}

static void on_png_read(png_structp png, png_bytep out, size_t size_bytes)
{
    cal_image_decoding *d = png_get_io_ptr(png);
    if (size_bytes > d->size_bytes)
        give_up(d, "it ends early");
    memcpy(out, d->bytes, size_bytes);
    d->bytes += size_bytes;
    d->size_bytes -= size_bytes;
}

static void read_png_rows(png_structp png, png_infop info, cal_image *image)
{
    png_set_expand(png);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = image->width * cal_image_pixel_bytes(image);
    if (png_get_rowbytes(png, info) != row_bytes)
        png_error(png, "its pixels cannot be made RGB");
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + y * row_bytes, NULL);
}

static cal_status run_png(cal_image_decoding *d, png_structp *png, png_infop *info)
{
    if (setjmp(d->escape))
        return CAL_INVALID;
    *png = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, on_png_error, on_png_warning);
    *info = png_create_info_struct(*png);
    if (!*info)
        return cal_fail(d->err, CAL_NO_MEMORY, "out_of_memory", "no memory to read %s", d->label);
    png_set_read_fn(*png, d, on_png_read);
    png_set_user_limits(*png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* the pixel limit decides */
    /* Profiles and text do not change the pixels, and may be compressed without bound. */
    png_set_keep_unknown_chunks(*png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(*png, *info);
    d->image->deep_bits = png_get_bit_depth(*png, *info) == 16 ? 16 : 0;
    CAL_TRY(
        cal_image_begin(d, png_get_image_width(*png, *info), png_get_image_height(*png, *info)));
    if (d->decode)
        read_png_rows(*png, *info, d->image);
    return CAL_OK;
}

cal_status cal_png_read(cal_image_decoding *d)
{
    png_structp png = NULL;
    png_infop info = NULL;
    cal_status status = run_png(d, &png, &info);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
