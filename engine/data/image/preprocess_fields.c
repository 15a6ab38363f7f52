/* The two spellings of the `preprocess` option. */
#include "engine/base/fields.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/image/preprocess.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool is_side(const json_t *value)
{
    return json_integer_value(value) >= 1 && json_integer_value(value) <= CAL_MAX_IMAGE_SIDE;
}

/* A number for a square, [height, width], or {height, width}. */
static bool read_size(const cal_fields *fields, const char *key, cal_image_size *out)
{
    const json_t *value = cal_field(fields, key), *height = value, *width = value;
    if (!value)
        return false;
    if (json_array_size(value) == 2) {
        height = json_array_get(value, 0);
        width = json_array_get(value, 1);
    } else if (json_is_object(value)) {
        height = json_object_get(value, "height");
        width = json_object_get(value, "width");
    }
    if (!is_side(height) || !is_side(width))
        return cal_field_fail(fields, key,
                              "must be a whole number from 1 to %d, or [height, width]",
                              CAL_MAX_IMAGE_SIDE);
    *out = (cal_image_size){json_integer_value(height), json_integer_value(width)};
    return true;
}

static bool read_side(const cal_fields *fields, const char *key, int64_t *out)
{
    return cal_field_integer(fields, key, 1, CAL_MAX_IMAGE_SIDE, out);
}

static void read_channels(const cal_fields *fields, const char *key, bool divisor, double out[3])
{
    const json_t *value = cal_field(fields, key);
    size_t count = json_array_size(value);
    for (size_t channel = 0; value && channel < 3; channel++) {
        const json_t *item =
            count == 1 || count == 3 ? json_array_get(value, channel % count) : value;
        out[channel] = json_number_value(item);
        if (!json_is_number(item) || fabs(out[channel]) > 1e9)
            cal_field_fail(fields, key, "must be a number, or a list of one for each channel");
        else if (divisor && out[channel] < 1e-9)
            cal_field_fail(fields, key, "must be positive, since values are divided by it");
    }
}

/* People write NCHW and RGB in either case. */
static int read_choice(const cal_fields *fields, const char *key, const char *const *choices,
                       int fallback)
{
    const char *text = json_string_value(cal_field(fields, key));
    for (int i = 0; text && choices[i]; i++)
        if (strcasecmp(text, choices[i]) == 0)
            return i;
    cal_field_choice(fields, key, choices, &fallback);
    return fallback;
}

static void read_geometry(const cal_fields *fields, cal_preprocess *out)
{
    if (read_size(fields, "resize", &out->size))
        out->resize =
            json_is_integer(cal_field(fields, "resize")) ? CAL_RESIZE_SHORTER : CAL_RESIZE_EXACT;
    if (read_side(fields, "max_size", &out->longest) &&
        (out->resize != CAL_RESIZE_SHORTER || out->longest < out->size.height))
        cal_field_fail(fields, "max_size", "needs a resize that is one number, and no larger");
    bool cropped = read_size(fields, "crop", &out->crop);
    if (read_size(fields, "letterbox", &out->size)) {
        if (cropped || out->resize != CAL_RESIZE_NONE)
            cal_field_fail(fields, "letterbox",
                           "sets the size by itself; leave out resize and crop");
        out->resize = CAL_RESIZE_WITHIN;
        out->crop = out->size;
        out->style = CAL_AS_LETTERBOX;
        out->fill = 114;
    }
    if (cal_field_integer(fields, "fill", 0, 255, &out->fill) && !out->crop.height)
        cal_field_fail(fields, "fill", "is the gray level of padding, and needs letterbox or crop");
}

static void read_own(const cal_fields *fields, cal_preprocess *out)
{
    read_geometry(fields, out);
    out->filter =
        read_choice(fields, "interpolation",
                    CAL_NAMES("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"),
                    CAL_FILTER_BILINEAR);
    cal_field_number(fields, "scale", 1e-9, 1e9, &out->scale);
    read_channels(fields, "mean", false, out->mean);
    read_channels(fields, "std", true, out->std);
}

/* What a Hugging Face processor does where its configuration is silent. */
typedef struct {
    const char *prefix; /* of its class's name */
    cal_resize_filter filter;
    bool shortest_edge; /* the meaning of a size that is one number */
    bool crops, normalizes;
    bool own_steps; /* it changes sizes in a way that no field shows */
} processor;

static const char *class_of(const json_t *config)
{
    const char *type = cal_json_string_at(config, "image_processor_type");
    type = type ? type : cal_json_string_at(config, "feature_extractor_type");
    return type ? type : "";
}

static const processor *find_processor(const char *type)
{
    static const processor processors[] = {
        {"Beit", CAL_FILTER_BICUBIC, false, false, true, false},
        {"Bit", CAL_FILTER_BICUBIC, true, true, true, false},
        {"Blip", CAL_FILTER_BICUBIC, false, false, true, false},
        {"CLIP", CAL_FILTER_BICUBIC, true, true, true, false},
        {"ChineseCLIP", CAL_FILTER_BICUBIC, true, true, true, false},
        {"ConditionalDetr", CAL_FILTER_BILINEAR, true, false, true, false},
        {"ConvNext", CAL_FILTER_BICUBIC, true, false, true, false},
        {"DeformableDetr", CAL_FILTER_BILINEAR, true, false, true, false},
        {"DeiT", CAL_FILTER_BICUBIC, false, true, true, false},
        {"Detr", CAL_FILTER_BILINEAR, true, false, true, false},
        {"Levit", .own_steps = true},
        {"MobileNet", CAL_FILTER_BILINEAR, true, true, true, false},
        {"MobileViT", CAL_FILTER_BICUBIC, true, true, false, false},
        {"Owlv2", .own_steps = true},
        {"Perceiver", .own_steps = true},
        {"RTDetr", CAL_FILTER_BILINEAR, false, false, false, false},
        {"Siglip", CAL_FILTER_BICUBIC, false, false, true, false},
        {"ViTImage", CAL_FILTER_BILINEAR, false, false, true, false},
        {"ViTFeature", CAL_FILTER_BILINEAR, false, false, true, false},
        {"Yolos", .own_steps = true},
        {"", CAL_FILTER_BILINEAR, false, false, true, false}, /* the rest */
    };
    const processor *found = processors;
    while (strncmp(type, found->prefix, strlen(found->prefix)) != 0)
        found++;
    return found;
}

static bool flag(const cal_fields *fields, const char *key, bool fallback)
{
    cal_field_bool(fields, key, &fallback);
    return fallback;
}

static void read_processor_size(const cal_fields *fields, const processor *kind,
                                cal_preprocess *out)
{
    const json_t *size = cal_field(fields, "size");
    if (!cal_field_require(fields, "size"))
        return;
    if (!json_is_object(size) || json_is_integer(json_object_get(size, "height"))) {
        read_size(fields, "size", &out->size);
        read_side(fields, "max_size", &out->longest);
        bool shorter = json_is_integer(size) && (kind->shortest_edge || out->longest);
        out->resize = shorter ? CAL_RESIZE_SHORTER : CAL_RESIZE_EXACT;
        return;
    }
    cal_fields edges = cal_fields_enter(fields, "size", NULL);
    if (read_side(&edges, "shortest_edge", &out->size.height)) {
        read_side(&edges, "longest_edge", &out->longest);
        out->resize = CAL_RESIZE_SHORTER;
    } else if (read_side(&edges, "max_height", &out->size.height) &&
               read_side(&edges, "max_width", &out->size.width)) {
        out->resize = CAL_RESIZE_WITHIN;
    } else {
        cal_field_fail(fields, "size",
                       "must have height and width, shortest_edge, or max_height and max_width");
    }
}

/* ConvNeXt's processor, which ResNet uses too, crops small sizes and stretches large ones. */
static void apply_crop_share(const cal_fields *fields, cal_preprocess *out)
{
    double share = 224.0 / 256;
    cal_field_number(fields, "crop_pct", 0.1, 1, &share);
    int64_t side = out->size.height;
    if (side >= 384) {
        out->resize = CAL_RESIZE_EXACT;
        out->size.width = side;
    } else {
        out->size.height = (int64_t)((double)side / share);
        out->crop = (cal_image_size){side, side};
    }
}

/* Configurations are copied from model to model, and keep fields that their class never reads. Of
 * the steps below, the classes that calibd knows read only DETR's padding. */
static bool may_read(const cal_fields *fields, const processor *kind, const char *step)
{
    return !*kind->prefix || cal_field(fields, "auto_map") ||
           (strstr(kind->prefix, "Detr") && cal_equal(step, "pad_size"));
}

/* Steps that would silently be missing from the result. */
static void refuse_other_steps(const cal_fields *fields, const processor *kind)
{
    static const char remedy[] = "give resize, crop, mean and std instead, or run the processor "
                                 "yourself and send its arrays";
    if (kind->own_steps)
        cal_field_fail(fields, "image_processor_type", "is %s's, which resizes in its own way; %s",
                       kind->prefix, remedy);
    static const char *const steps[] = {
        "keep_aspect_ratio", "size_divisor",   "do_thumbnail",         "do_align_long_axis",
        "include_top",       "rescale_offset", "image_grid_pinpoints", "do_image_splitting",
        "pad_size",          "max_patches",    "max_pixels",           "sampling_rate",
        "do_color_quantize", "crop_pct",
    };
    for (size_t i = 0; i < CAL_COUNT(steps); i++) {
        const json_t *value = cal_field(fields, steps[i]);
        if (value && !json_is_false(value) && may_read(fields, kind, steps[i]))
            cal_field_fail(fields, steps[i], "is a step that calibd does not have; %s", remedy);
    }
}

static void read_processor(const cal_fields *fields, cal_preprocess *out)
{
    const processor *kind = find_processor(class_of(fields->object));
    if (!*kind->prefix)
        (void)snprintf(out->unknown_class, sizeof out->unknown_class, "%s",
                       class_of(fields->object));
    refuse_other_steps(fields, kind);
    out->style = CAL_AS_HUGGING_FACE;
    if (flag(fields, "do_resize", true))
        read_processor_size(fields, kind, out);
    if (cal_equal(kind->prefix, "ConvNext") && out->resize == CAL_RESIZE_SHORTER)
        apply_crop_share(fields, out);
    if (flag(fields, "do_center_crop", kind->crops) && cal_field_require(fields, "crop_size"))
        read_size(fields, "crop_size", &out->crop);
    int64_t filter = kind->filter;
    cal_field_integer(fields, "resample", 0, CAL_FILTER_HAMMING, &filter);
    out->filter = (cal_resize_filter)filter;

    out->scale = 1.0 / 255;
    cal_field_number(fields, "rescale_factor", 1e-9, 1e9, &out->scale);
    if (!flag(fields, "do_rescale", true))
        out->scale = 1;
    if (flag(fields, "do_normalize", kind->normalizes) && cal_field_require(fields, "image_mean") &&
        cal_field_require(fields, "image_std")) {
        read_channels(fields, "image_mean", false, out->mean);
        read_channels(fields, "image_std", true, out->std);
    }
    if (flag(fields, "do_flip_channel_order", cal_equal(kind->prefix, "MobileViT")))
        out->order = CAL_ORDER_BGR;
}

static bool is_processor_config(const json_t *json)
{
    static const char *const marks[] = {"image_processor_type",
                                        "feature_extractor_type",
                                        "do_resize",
                                        "do_normalize",
                                        "do_rescale",
                                        "image_mean"};
    for (size_t i = 0; i < CAL_COUNT(marks); i++)
        if (json_object_get(json, marks[i]))
            return true;
    return false;
}

cal_status cal_preprocess_parse(const json_t *json, cal_preprocess *out, cal_error *err)
{
    static const char *const own[] = {"resize", "max_size",      "crop",   "letterbox",
                                      "fill",   "interpolation", "scale",  "mean",
                                      "std",    "channel_order", "layout", NULL};
    *out = (cal_preprocess){.scale = NAN, .std = {1, 1, 1}, .order = CAL_ORDER_AUTO};
    bool is_config = is_processor_config(json);
    cal_fields fields = cal_fields_open(json, "preprocess", is_config ? NULL : own, err);
    if (is_config)
        read_processor(&fields, out);
    else
        read_own(&fields, out);
    for (const char *const *key = own; is_config && *key; key++)
        if (cal_field(&fields, *key) &&
            !cal_is_one_of(*key, CAL_NAMES("max_size", "channel_order", "layout")))
            cal_field_fail(&fields, *key,
                           "cannot be mixed with a preprocessor_config.json; use one or the other");
    out->order = read_choice(&fields, "channel_order", CAL_NAMES("rgb", "bgr", "gray"), out->order);
    out->layout = read_choice(&fields, "layout", CAL_NAMES("nchw", "nhwc"), CAL_LAYOUT_AUTO);
    return err->status;
}
