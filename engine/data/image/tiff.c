/* TIFF, through libtiff's RGBA interface. That multiplies by alpha, and rounds inks and turns the
 * image otherwise than Pillow does, so it is told that the file is plain RGBA and upright.
 * That interface keeps 8 bits, so deeper files are read block by block. */
#include "engine/data/image/decoding.h"

#include <stdio.h>
#include <string.h>
#include <tiffio.h>

typedef struct {
    cal_image_decoding *d;
    uint64_t position;
    char reason[1024];
    bool inks, premultiplied;
    uint16_t orientation;
} reader;

bool cal_tiff_sniff(const cal_file_head *head)
{
    static const char magics[][4] = {"II*\0", "MM\0*", "II+\0", "MM\0+"};
    CAL_EACH (magic, magics, CAL_COUNT(magics))
        if (!memcmp(head->bytes, *magic, sizeof *magic))
            return true;
    return false;
}

static tmsize_t on_read(thandle_t user, void *out, tmsize_t wanted_bytes)
{
    reader *r = user;
    uint64_t start = CAL_MIN(r->position, r->d->size_bytes);
    size_t size_bytes = CAL_MIN((uint64_t)wanted_bytes, r->d->size_bytes - start);
    memcpy(out, r->d->bytes + start, size_bytes);
    r->position += size_bytes;
    return (tmsize_t)size_bytes;
}

static toff_t on_size(thandle_t user)
{
    return ((reader *)user)->d->size_bytes;
}

static toff_t on_seek(thandle_t user, toff_t offset, int whence)
{
    reader *r = user;
    r->position = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? r->position : on_size(r));
    return r->position;
}

static int on_close(thandle_t user)
{
    (void)user;
    return 0;
}

/* Warnings come with no reader, and are dropped. */
__attribute__((format(printf, 4, 0))) static int
on_message(TIFF *tiff, void *user, const char *module, const char *format, va_list arguments)
{
    (void)tiff;
    (void)module;
    reader *r = user;
    if (r)
        (void)vsnprintf(r->reason, sizeof r->reason, format, arguments);
    return 1;
}

/* Other directories may be thumbnails of the first. */
static bool has_more_pages(TIFF *tiff)
{
    uint32_t kind = 0;
    if (TIFFLastDirectory(tiff))
        return false;
    bool more = TIFFReadDirectory(tiff) &&
                TIFFGetFieldDefaulted(tiff, TIFFTAG_SUBFILETYPE, &kind) &&
                !(kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK));
    TIFFSetDirectory(tiff, 0);
    return more;
}

static void make_plain(TIFF *tiff, reader *r)
{
    uint16_t photometric = 0, samples = 0, extra_count = 0, *extras = NULL;
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &samples);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &r->orientation);
    TIFFSetField(tiff, TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
    r->inks = photometric == PHOTOMETRIC_SEPARATED && samples == 4;
    r->premultiplied = extra_count == 1 && extras[0] == EXTRASAMPLE_ASSOCALPHA;
    if (r->inks)
        TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB);
    if (r->inks || extra_count == 1)
        TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &(uint16_t){EXTRASAMPLE_ASSOCALPHA});
}

static void convert(const reader *r, uint32_t pixel, uint8_t *out)
{
    uint8_t values[4] = {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel), TIFFGetA(pixel)};
    for (int i = 0; i < 4; i++) {
        if (r->inks)
            values[i] = 255 - values[i];
        else if (i < 3 && r->premultiplied)
            values[i] = values[3] ? CAL_MIN(255 * values[i] / values[3], 255) : 0;
    }
    if (r->inks)
        cal_inks_to_rgb(values, 1, out);
    else
        memcpy(out, values, 3);
}

/* Which pixel of the upright image the file stores at (x, y). */
static size_t upright_place(const reader *r, size_t x, size_t y)
{
    const cal_image *image = r->d->image;
    int corner = (r->orientation + 3) % 4; /* where the first pixel goes, clockwise from top left */
    bool transposed = r->orientation >= ORIENTATION_LEFTTOP;
    size_t across = transposed ? y : x, down = transposed ? x : y;
    across = corner == 1 || corner == 2 ? image->width - 1 - across : across;
    return (corner >= 2 ? image->height - 1 - down : down) * image->width + across;
}

static cal_status read_bytes(TIFF *tiff, reader *r, uint32_t width, uint32_t height)
{
    CAL_AUTO uint32_t *raster = cal_try_alloc((size_t)width * height, sizeof *raster, r->d->err);
    if (!raster)
        return CAL_NO_MEMORY;
    if (!TIFFReadRGBAImageOriented(tiff, width, height, raster, ORIENTATION_TOPLEFT, 1))
        return cal_image_damaged(r->d, r->reason);
    for (size_t y = 0; y < height; y++)
        for (size_t x = 0; x < width; x++)
            convert(r, raster[y * width + x], r->d->image->pixels + 3 * upright_place(r, x, y));
    return CAL_OK;
}

/* One strip or tile of a deep image, with all its channels or only `plane`. */
typedef struct {
    const uint8_t *bytes;
    size_t row_bytes;
    uint32_t left, top, width, height;
    uint16_t plane, channels;
} block;

/* Values of 12 bits are packed, high bits first. */
static uint16_t value_at(const uint8_t *row, size_t index, int bits)
{
    if (bits == 16)
        return ((const uint16_t *)(const void *)row)[index];
    const uint8_t *pair = row + index * 3 / 2;
    return (uint16_t)((pair[0] << 8 | pair[1]) >> (index % 2 ? 0 : 4) & 0xfff);
}

static void place_block(const reader *r, const block *b, uint16_t photometric)
{
    const cal_image *image = r->d->image;
    uint16_t flipped = photometric == PHOTOMETRIC_MINISWHITE ? (1 << image->deep_bits) - 1 : 0;
    for (size_t y = 0; y < b->height; y++) {
        for (size_t x = 0; x < b->width; x++) {
            uint16_t *out = cal_image_deep(image) + 3 * upright_place(r, b->left + x, b->top + y);
            for (int channel = 0; channel < 3; channel++) {
                int stored = (photometric == PHOTOMETRIC_RGB ? channel : 0) - b->plane;
                if (stored >= 0 && stored < b->channels)
                    out[channel] =
                        flipped ^ value_at(b->bytes + y * b->row_bytes,
                                           x * b->channels + (size_t)stored, image->deep_bits);
            }
        }
    }
}

static cal_status read_deep(TIFF *tiff, reader *r, uint32_t width, uint32_t height)
{
    uint16_t photometric = 0, planar = 0, samples = 0;
    uint32_t across = width, down = height;
    bool tiled = TIFFIsTiled(tiff);
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &planar);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &samples);
    TIFFGetFieldDefaulted(tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &down);
    if (tiled)
        TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &across);
    down = tiled ? down : CAL_MIN(down, height);
    CAL_TRY(cal_image_check_size(across, down, r->d->label, r->d->limits, r->d->err));
    block b = {.row_bytes = (size_t)(tiled ? TIFFTileRowSize(tiff) : TIFFScanlineSize(tiff)),
               .channels = planar == PLANARCONFIG_SEPARATE ? 1 : samples};
    if (b.row_bytes == 0 || down == 0 || r->inks || photometric > PHOTOMETRIC_RGB)
        return cal_image_damaged(r->d, "over 8 bits, only gray and RGB are read");
    CAL_AUTO uint8_t *bytes = cal_try_alloc(down, b.row_bytes, r->d->err);
    if (!(b.bytes = bytes))
        return CAL_NO_MEMORY;
    tmsize_t size_bytes = (tmsize_t)(down * b.row_bytes);
    for (uint32_t index = 0; b.plane < samples; b.plane += b.channels) {
        for (b.top = 0; b.top < height; b.top += b.height) {
            b.height = CAL_MIN(down, height - b.top);
            for (b.left = 0; b.left < width; b.left += b.width, index++) {
                b.width = CAL_MIN(across, width - b.left);
                if ((tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff, index, bytes,
                                                                         size_bytes) < 0)
                    return cal_image_damaged(r->d, r->reason);
                place_block(r, &b, photometric);
            }
        }
    }
    return CAL_OK;
}

static cal_status read_image(TIFF *tiff, reader *r)
{
    cal_image_decoding *d = r->d;
    if (has_more_pages(tiff))
        return cal_image_damaged(d, "it has several pages, and a sample needs a file of its own");
    uint32_t width = 0, height = 0;
    uint16_t format = 0, samples = 0, bits = 0;
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &format);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &samples);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &bits);
    if (format != SAMPLEFORMAT_UINT || samples > 4 || width == 0 || height == 0)
        return cal_image_damaged(d, "only up to four channels of unsigned integers are read; save "
                                    "others as npy");
    make_plain(tiff, r);
    d->image->deep_bits = bits == 12 || bits == 16 ? bits : 0;
    if (!d->image->deep_bits && !TIFFRGBAImageOK(tiff, r->reason))
        return cal_image_damaged(d, r->reason);
    bool transposed = r->orientation >= ORIENTATION_LEFTTOP;
    CAL_TRY(cal_image_begin(d, transposed ? height : width, transposed ? width : height));
    if (!d->decode)
        return CAL_OK;
    return (d->image->deep_bits ? read_deep : read_bytes)(tiff, r, width, height);
}

cal_status cal_tiff_read(cal_image_decoding *d)
{
    enum { MOST_BYTES_PER_PIXEL = 8, OTHER_BYTES = 1 << 20 };
    reader r = {.d = d, .reason = "it cannot be read"};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return cal_fail(d->err, CAL_NO_MEMORY, "out_of_memory", "no memory to read %s", d->label);
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, &r);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
    /* A tile may claim to be larger than its image. */
    uint64_t pixels = CAL_MIN(d->limits->image_pixels, UINT32_MAX);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options,
                                        (tmsize_t)pixels * MOST_BYTES_PER_PIXEL + OTHER_BYTES);
    TIFF *tiff = TIFFClientOpenExt("TIFF", "rm", &r, on_read, on_read, on_seek, on_close, on_size,
                                   NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    if (!tiff)
        return cal_image_damaged(d, r.reason);
    cal_status status = read_image(tiff, &r);
    TIFFClose(tiff);
    return status;
}
