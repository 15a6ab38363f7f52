/* Two separable passes. Besides their order, three things make the result equal Pillow's: the
 * filter widens when shrinking, weights have 22 fractional bits, and the first pass rounds to
 * bytes. Deep images take the same steps with 16 bits. */
#include "engine/data/image/resize.h"

#include <math.h>

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1) };

/* The source pixels that make one pixel of the result. */
typedef struct {
    size_t first, count;
    const int32_t *weights;
} taps;

typedef struct {
    taps *pixels;
    size_t count;
    int32_t *weights;
} kernel;

static void kernel_clear(kernel *k)
{
    free(k->pixels);
    free(k->weights);
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double filter_at(cal_resize_filter filter, double offset)
{
    double x = fabs(offset);
    switch (filter) {
    case CAL_FILTER_BILINEAR:
        return x < 1 ? 1 - x : 0;
    case CAL_FILTER_BICUBIC: /* Keys' cubic with a = -0.5 */
        if (x < 1)
            return (1.5 * x - 2.5) * x * x + 1;
        return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
    case CAL_FILTER_LANCZOS:
        return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    case CAL_FILTER_HAMMING:
        return x < 1 ? sinc(x) * ((double)0.54F + (double)0.46F * cos(x * M_PI)) : 0;
    default:
        return offset > -0.5 && offset <= 0.5;
    }
}

static double filter_radius(cal_resize_filter filter)
{
    static const double radii[] = {
        [CAL_FILTER_LANCZOS] = 3, [CAL_FILTER_BILINEAR] = 1, [CAL_FILTER_BICUBIC] = 2,
        [CAL_FILTER_BOX] = 0.5,   [CAL_FILTER_HAMMING] = 1,
    };
    return radii[filter];
}

static taps weigh(cal_resize_filter filter, size_t source, double scale, size_t pixel,
                  int32_t *weights)
{
    double stretch = fmax(scale, 1), radius = filter_radius(filter) * stretch, step = 1 / stretch;
    double center = ((double)pixel + 0.5) * scale;
    size_t first = (size_t)fmax(center - radius + 0.5, 0);
    size_t end = CAL_MIN((size_t)(center + radius + 0.5), source);
    double total = 0;
    for (size_t at = first; at < end; at++)
        total += filter_at(filter, ((double)at - center + 0.5) * step);
    for (size_t at = first; total != 0 && at < end; at++) {
        double weight = filter_at(filter, ((double)at - center + 0.5) * step) / total;
        weights[at - first] = (int32_t)(weight * (1 << WEIGHT_BITS) + copysign(0.5, weight));
    }
    return (taps){first, end - first, weights};
}

/* Pillow steps by repeated addition, whose rounding decides the pixels that fall on a border. */
static void pick_nearest(size_t source, double scale, cal_resize_axis axis, taps *out)
{
    static const int32_t whole = 1 << WEIGHT_BITS;
    double position = scale / 2;
    for (size_t pixel = 0; pixel < axis.first + axis.count; pixel++) {
        if (pixel >= axis.first)
            out[pixel - axis.first] = (taps){CAL_MIN((size_t)position, source - 1), 1, &whole};
        position += scale;
    }
}

static cal_status make_kernel(cal_resize_filter filter, size_t source, cal_resize_axis axis,
                              kernel *out, cal_error *err)
{
    double scale = (double)source / (double)axis.length;
    size_t most_taps = 2 * (size_t)ceil(filter_radius(filter) * fmax(scale, 1)) + 1;
    out->count = axis.count;
    out->pixels = cal_try_alloc(axis.count, sizeof *out->pixels, err);
    out->weights = cal_try_alloc(axis.count, most_taps * sizeof *out->weights, err);
    if (!out->pixels || !out->weights)
        return CAL_NO_MEMORY;
    if (filter == CAL_FILTER_NEAREST || source == axis.length) {
        pick_nearest(source, scale, axis, out->pixels);
        return CAL_OK;
    }
    for (size_t i = 0; i < axis.count; i++)
        out->pixels[i] = weigh(filter, source, scale, axis.first + i, out->weights + i * most_taps);
    return CAL_OK;
}

static inline uint8_t to_byte(int32_t sum)
{
    int32_t value = sum >> WEIGHT_BITS;
    return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
}

static void resample_row(const uint8_t *restrict row, const taps *pixels, size_t width,
                         uint8_t *restrict out)
{
    for (const taps *pixel = pixels; pixel < pixels + width; pixel++, out += 3) {
        const uint8_t *source = row + 3 * pixel->first;
        int32_t red = HALF, green = HALF, blue = HALF;
        for (size_t tap = 0; tap < pixel->count; tap++, source += 3) {
            red += source[0] * pixel->weights[tap];
            green += source[1] * pixel->weights[tap];
            blue += source[2] * pixel->weights[tap];
        }
        out[0] = to_byte(red);
        out[1] = to_byte(green);
        out[2] = to_byte(blue);
    }
}

static void blend_rows(const uint8_t *restrict rows, size_t row_bytes, const taps *pixel,
                       int32_t *restrict sums, uint8_t *restrict out)
{
    for (size_t i = 0; i < row_bytes; i++)
        sums[i] = HALF;
    for (size_t tap = 0; tap < pixel->count; tap++, rows += row_bytes) {
        int32_t weight = pixel->weights[tap];
        for (size_t i = 0; i < row_bytes; i++)
            sums[i] += rows[i] * weight;
    }
    for (size_t i = 0; i < row_bytes; i++)
        out[i] = to_byte(sums[i]);
}

static uint16_t blend_deep(const uint16_t *source, size_t step, const taps *pixel)
{
    int64_t sum = HALF;
    for (size_t tap = 0; tap < pixel->count; tap++)
        sum += (int64_t)source[tap * step] * pixel->weights[tap];
    return (uint16_t)CAL_MIN(CAL_MAX(sum >> WEIGHT_BITS, 0), UINT16_MAX);
}

static cal_status pass_across(const cal_image *image, const kernel *k, cal_image *out,
                              cal_error *err)
{
    *out = (cal_image){k->count, image->height, NULL, image->deep_bits};
    CAL_TRY(cal_image_allocate(out, err));
    uint16_t *next = cal_image_deep(out);
    for (size_t row = 0; image->deep_bits && row < image->height; row++)
        CAL_EACH (pixel, k->pixels, k->count)
            for (size_t channel = 0; channel < 3; channel++)
                *next++ = blend_deep(cal_image_deep(image) +
                                         3 * (row * image->width + pixel->first) + channel,
                                     3, pixel);
    for (size_t row = 0; !image->deep_bits && row < image->height; row++)
        resample_row(image->pixels + row * image->width * 3, k->pixels, k->count,
                     out->pixels + row * k->count * 3);
    return CAL_OK;
}

/* The image starts at the first row that the kernel reads. */
static cal_status pass_down(const cal_image *image, const kernel *k, cal_image *out, cal_error *err)
{
    *out = (cal_image){image->width, k->count, NULL, image->deep_bits};
    CAL_TRY(cal_image_allocate(out, err));
    size_t top = k->pixels[0].first, row_values = 3 * image->width;
    if (image->deep_bits) {
        uint16_t *next = cal_image_deep(out);
        CAL_EACH (pixel, k->pixels, k->count)
            for (size_t i = 0; i < row_values; i++)
                *next++ = blend_deep(cal_image_deep(image) + (pixel->first - top) * row_values + i,
                                     row_values, pixel);
        return CAL_OK;
    }
    CAL_AUTO int32_t *sums = cal_try_alloc(row_values, sizeof *sums, err);
    if (!sums)
        return CAL_NO_MEMORY;
    for (size_t row = 0; row < k->count; row++)
        blend_rows(image->pixels + (k->pixels[row].first - top) * row_values, row_values,
                   &k->pixels[row], sums, out->pixels + row * row_values);
    return CAL_OK;
}

/* Pillow 13's rule; earlier versions always go across first, which changes the rounding. */
static bool goes_down_first(const cal_image *image, cal_resize_axis x, cal_resize_axis y)
{
    int64_t rows_lost = (int64_t)image->height - (int64_t)y.length;
    return rows_lost > 0 && rows_lost > 2 * ((int64_t)image->width - (int64_t)x.length);
}

cal_status cal_image_resize(const cal_image *image, cal_resize_filter filter, cal_resize_axis x,
                            cal_resize_axis y, cal_image *out, cal_error *err)
{
    CAL_SCOPED(kernel) across = {0};
    CAL_SCOPED(kernel) down = {0};
    CAL_TRY(make_kernel(filter, image->width, x, &across, err));
    CAL_TRY(make_kernel(filter, image->height, y, &down, err));

    const taps *top = &down.pixels[0], *bottom = &down.pixels[y.count - 1];
    const cal_image band = {
        image->width, bottom->first + bottom->count - top->first,
        image->pixels + top->first * image->width * cal_image_pixel_bytes(image), image->deep_bits};
    CAL_SCOPED(cal_image) halfway = {0};
    if (goes_down_first(image, x, y)) {
        CAL_TRY(pass_down(&band, &down, &halfway, err));
        return pass_across(&halfway, &across, out, err);
    }
    CAL_TRY(pass_across(&band, &across, &halfway, err));
    return pass_down(&halfway, &down, out, err);
}
