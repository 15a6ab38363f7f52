#include "engine/data/image/preprocess.h"

#include "engine/data/formats/cast.h"

#include <math.h>
#include <string.h>

static bool is_channel_count(int64_t length)
{
    return length == 1 || length == 3;
}

static size_t channel_count(const cal_preprocess *steps)
{
    return steps->order == CAL_ORDER_GRAY ? 1 : 3;
}

/* Steps that leave the size open end in the input's: by a resize, or after their own by a crop. */
static void take_size(cal_preprocess *steps, cal_image_size size)
{
    if (steps->resize == CAL_RESIZE_NONE) {
        steps->resize = CAL_RESIZE_EXACT;
        steps->size = size;
    } else if (steps->resize == CAL_RESIZE_SHORTER && !steps->longest &&
               steps->size.height >= CAL_MAX(size.height, size.width)) {
        steps->crop = size;
    }
}

cal_status cal_preprocess_adapt(cal_preprocess *steps, const cal_port *input, cal_error *err)
{
    int rank = input->shape.rank;
    int64_t first = rank >= 3 ? input->shape.dims[rank - 3] : -1;
    int64_t last = rank >= 3 ? input->shape.dims[rank - 1] : -1;
    if (steps->layout == CAL_LAYOUT_AUTO)
        steps->layout =
            is_channel_count(last) && !is_channel_count(first) ? CAL_LAYOUT_NHWC : CAL_LAYOUT_NCHW;
    if (steps->order == CAL_ORDER_AUTO)
        steps->order =
            (steps->layout == CAL_LAYOUT_NCHW ? first : last) == 1 ? CAL_ORDER_GRAY : CAL_ORDER_RGB;
    const int64_t *sides =
        input->shape.dims + CAL_MAX(rank, 3) - 3 + (steps->layout == CAL_LAYOUT_NCHW);
    if (rank >= 3 && !cal_preprocess_is_fixed(steps) && sides[0] > 0 && sides[1] > 0)
        take_size(steps, (cal_image_size){sides[0], sides[1]});
    steps->for_bytes = isnan(steps->scale)
                           ? cal_dtype_is_float(input->dtype) || cal_dtype_bytes(input->dtype) == 1
                           : steps->scale >= 1.0 / 256 && steps->scale <= 1.0 / 127;
    if (isnan(steps->scale))
        steps->scale = cal_dtype_is_float(input->dtype) ? 1.0 / 255 : 1;
    for (int channel = 1; steps->order == CAL_ORDER_GRAY && channel < 3; channel++)
        if (steps->mean[channel] != steps->mean[0] || steps->std[channel] != steps->std[0])
            return cal_fail(err, CAL_INVALID, "invalid_field",
                            "preprocess has a mean or std for three channels, but input '%s' gets "
                            "gray images; give one number for each",
                            input->name);
    return CAL_OK;
}

bool cal_preprocess_is_fixed(const cal_preprocess *steps)
{
    return steps->crop.height > 0 || steps->resize == CAL_RESIZE_EXACT;
}

static cal_image_size scale_shorter_side(const cal_preprocess *steps, cal_image_size size)
{
    int64_t shorter = CAL_MIN(size.height, size.width), longer = CAL_MAX(size.height, size.width);
    int64_t new_shorter = steps->size.height, new_longer = new_shorter * longer / shorter;
    if (steps->longest && steps->style == CAL_AS_HUGGING_FACE &&
        new_shorter * longer > steps->longest * shorter) {
        double exact = (double)(steps->longest * shorter) / (double)longer;
        new_shorter = llrint(exact);
        new_longer =
            new_shorter == shorter ? longer : (int64_t)(exact * (double)longer / (double)shorter);
    } else if (steps->longest && new_longer > steps->longest) {
        new_shorter = steps->longest * new_shorter / new_longer;
        new_longer = steps->longest;
    }
    return size.height < size.width ? (cal_image_size){new_shorter, new_longer}
                                    : (cal_image_size){new_longer, new_shorter};
}

static cal_image_size scale_within(const cal_preprocess *steps, cal_image_size size)
{
    double height = (double)size.height, width = (double)size.width;
    double ratio = fmin((double)steps->size.height / height, (double)steps->size.width / width);
    if (steps->style == CAL_AS_LETTERBOX)
        return (cal_image_size){llrint(height * ratio), llrint(width * ratio)};
    return (cal_image_size){(int64_t)(height * ratio), (int64_t)(width * ratio)};
}

static cal_image_size resized_size(const cal_preprocess *steps, const cal_image *image)
{
    cal_image_size size = {(int64_t)image->height, (int64_t)image->width};
    if (steps->resize == CAL_RESIZE_EXACT)
        size = steps->size;
    else if (steps->resize == CAL_RESIZE_SHORTER)
        size = scale_shorter_side(steps, size);
    else if (steps->resize == CAL_RESIZE_WITHIN)
        size = scale_within(steps, size);
    return (cal_image_size){CAL_MAX(size.height, 1), CAL_MAX(size.width, 1)};
}

static cal_image_size final_size(const cal_preprocess *steps, const cal_image *image)
{
    return steps->crop.height ? steps->crop : resized_size(steps, image);
}

cal_shape cal_preprocess_shape(const cal_preprocess *steps, const cal_image *image)
{
    cal_image_size size = final_size(steps, image);
    int64_t channels = (int64_t)channel_count(steps);
    return steps->layout == CAL_LAYOUT_NCHW ? (cal_shape){3, {channels, size.height, size.width}}
                                            : (cal_shape){3, {size.height, size.width, channels}};
}

/* The part of a resized axis that stays, and how much padding comes before it. */
static cal_resize_axis center(cal_rounding_style style, int64_t length, int64_t wanted,
                              size_t *padding)
{
    int64_t excess = length - wanted;
    if (excess <= 0) {
        *padding = (size_t)((style == CAL_AS_HUGGING_FACE) - excess) / 2;
        return (cal_resize_axis){(size_t)length, 0, (size_t)length};
    }
    *padding = 0;
    int64_t first = style == CAL_AS_TORCHVISION ? llrint((double)excess / 2) : excess / 2;
    return (cal_resize_axis){(size_t)length, (size_t)first, (size_t)wanted};
}

/* How much of a deep value the steps take for one. */
static double byte_step(const cal_preprocess *steps, const cal_image *image)
{
    return steps->for_bytes ? ((1 << image->deep_bits) - 1) / 255.0 : 1;
}

/* Replaces the image with its resized, cropped and padded form. */
static cal_status reshape(const cal_preprocess *steps, cal_image *image, const cal_limits *limits,
                          cal_error *err)
{
    cal_image_size resized = resized_size(steps, image), wanted = final_size(steps, image);
    size_t left = 0, top = 0;
    cal_resize_axis x = center(steps->style, resized.width, wanted.width, &left);
    cal_resize_axis y = center(steps->style, resized.height, wanted.height, &top);
    CAL_TRY(cal_image_check_size(x.length, y.length, "a resized image", limits, err));
    CAL_TRY(cal_image_check_size(x.count, image->height, "a resized image", limits, err));
    CAL_SCOPED(cal_image) part = {0};
    CAL_TRY(cal_image_resize(image, steps->filter, x, y, &part, err));

    cal_image_clear(image);
    *image = (cal_image){(size_t)wanted.width, (size_t)wanted.height, NULL, part.deep_bits};
    if (part.width == image->width && part.height == image->height) {
        image->pixels = CAL_TAKE(part.pixels);
        return CAL_OK;
    }
    CAL_TRY(cal_image_allocate(image, err));
    size_t count = image->height * image->width * 3, pixel_bytes = cal_image_pixel_bytes(image);
    if (!image->deep_bits)
        memset(image->pixels, (int)steps->fill, count);
    CAL_EACH (value, cal_image_deep(image), image->deep_bits ? count : 0)
        *value = (uint16_t)CAL_MIN((double)steps->fill * byte_step(steps, image), UINT16_MAX);
    for (size_t row = 0; row < part.height; row++)
        memcpy(image->pixels + ((top + row) * image->width + left) * pixel_bytes,
               part.pixels + row * part.width * pixel_bytes, part.width * pixel_bytes);
    return CAL_OK;
}

/* ITU-R 601 luma, in Pillow's fixed point. */
static uint32_t luma(uint32_t red, uint32_t green, uint32_t blue)
{
    return (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16;
}

static void make_gray(cal_image *image)
{
    uint8_t *bytes = image->pixels;
    uint16_t *deep = cal_image_deep(image);
    for (size_t at = 0; at < image->width * image->height * 3; at += 3) {
        if (image->deep_bits)
            deep[at] = deep[at + 1] = deep[at + 2] = luma(deep[at], deep[at + 1], deep[at + 2]);
        else
            memset(bytes + at, (int)luma(bytes[at], bytes[at + 1], bytes[at + 2]), 3);
    }
}

/* Sensors and scanners store 10 to 14 bits in 16, and the file does not say so. */
static cal_status check_white(const cal_image *image, const char *label, cal_error *err)
{
    uint16_t greatest = 0;
    CAL_EACH (value, cal_image_deep(image), image->width * image->height * 3)
        greatest = CAL_MAX(greatest, *value);
    if (greatest == 0 || greatest >= 1 << 14)
        return CAL_OK;
    int bits = greatest >> 12 ? 14 : greatest >> 10 ? 12 : 10;
    return cal_fail(err, CAL_INVALID, "scale_required",
                    "%s is a 16-bit image whose values end at %d, so it would be dark; say what "
                    "white is with a scale in preprocess: {\"scale\": %.9f} for %d bits, or "
                    "{\"scale\": 0.00001526} for 16",
                    label, greatest, 1.0 / ((1 << bits) - 1), bits);
}

static cal_status write_values(const float *values, size_t count, const cal_port *input, void *out,
                               cal_error *err)
{
    double misfit = 0;
    if (cal_cast(CAL_F32, values, input->dtype, out, count, &misfit))
        return CAL_OK;
    return cal_fail(err, CAL_INVALID, "type_mismatch",
                    "preprocess makes float32 values such as %g, but input '%s' has type %s, which "
                    "cannot hold that; for raw pixels leave out scale, mean and std",
                    misfit, input->name, cal_dtype_name(input->dtype));
}

static cal_status write_deep(const cal_preprocess *steps, const cal_image *image,
                             const cal_port *input, void *out, cal_error *err)
{
    size_t count = image->width * image->height, channels = channel_count(steps);
    CAL_AUTO float *values = cal_try_alloc(count, channels * sizeof *values, err);
    if (!values)
        return CAL_NO_MEMORY;
    double step = byte_step(steps, image);
    bool rounds = !cal_dtype_is_float(input->dtype) && steps->for_bytes;
    for (size_t channel = 0; channel < channels; channel++) {
        const uint16_t *source =
            cal_image_deep(image) + (steps->order == CAL_ORDER_BGR ? 2 - channel : channel);
        for (size_t i = 0; i < count; i++) {
            double pixel = rounds ? fmin(round(source[3 * i] / step), 255) : source[3 * i] / step;
            values[steps->layout == CAL_LAYOUT_NCHW ? channel * count + i
                                                    : i * channels + channel] =
                (float)((pixel * steps->scale - steps->mean[channel]) / steps->std[channel]);
        }
    }
    return write_values(values, count * channels, input, out, err);
}

/* What each byte becomes, in the input's type. The arithmetic is float32, as in torchvision. */
static cal_status tabulate(const cal_preprocess *steps, size_t channel, const cal_port *input,
                           uint64_t table[256], cal_error *err)
{
    float values[256];
    for (int byte = 0; byte < 256; byte++)
        values[byte] = ((float)(byte * steps->scale) - (float)steps->mean[channel]) /
                       (float)steps->std[channel];
    return write_values(values, 256, input, table, err);
}

static inline void look_up(const uint8_t *bytes, size_t count, const uint8_t *table,
                           size_t item_bytes, size_t step_bytes, uint8_t *out)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * step_bytes, table + bytes[3 * i] * item_bytes, item_bytes);
}

cal_status cal_preprocess_run(const cal_preprocess *steps, cal_image *image, const char *label,
                              const cal_port *input, const cal_limits *limits, void *out,
                              cal_error *err)
{
    if (image->deep_bits == 16 && steps->for_bytes)
        CAL_TRY(check_white(image, label, err));
    if (steps->order == CAL_ORDER_GRAY)
        make_gray(image);
    CAL_TRY(reshape(steps, image, limits, err));
    if (image->deep_bits)
        return write_deep(steps, image, input, out, err);

    size_t count = image->width * image->height, channels = channel_count(steps);
    size_t item_bytes = cal_dtype_bytes(input->dtype);
    bool planar = steps->layout == CAL_LAYOUT_NCHW;
    size_t step_bytes = planar ? item_bytes : channels * item_bytes;
    for (size_t channel = 0; channel < channels; channel++) {
        uint64_t table[256];
        CAL_TRY(tabulate(steps, channel, input, table, err));
        const uint8_t *bytes =
            image->pixels + (steps->order == CAL_ORDER_BGR ? 2 - channel : channel);
        uint8_t *target = (uint8_t *)out + channel * (planar ? count : 1) * item_bytes;
        /* A constant size turns the usual case's memcpy into one move. */
        if (item_bytes == sizeof(float))
            look_up(bytes, count, (const uint8_t *)table, sizeof(float), step_bytes, target);
        else
            look_up(bytes, count, (const uint8_t *)table, item_bytes, step_bytes, target);
    }
    return CAL_OK;
}
