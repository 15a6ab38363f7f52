/* From an image to a model's input: resize, crop or pad, then (pixel * scale - mean) / std. */
#pragma once

#include "engine/base/tensor.h"
#include "engine/data/image/resize.h"

enum { CAL_MAX_IMAGE_SIDE = 16384 };

typedef struct {
    int64_t height, width;
} cal_image_size;

typedef enum {
    CAL_RESIZE_NONE,
    CAL_RESIZE_EXACT,   /* to `size` */
    CAL_RESIZE_SHORTER, /* the shorter side to size.height, and the longer to at most `longest` */
    CAL_RESIZE_WITHIN,  /* to the largest that fits in `size` */
} cal_resize_rule;

typedef enum { CAL_ORDER_RGB, CAL_ORDER_BGR, CAL_ORDER_GRAY, CAL_ORDER_AUTO } cal_channel_order;
typedef enum { CAL_LAYOUT_NCHW, CAL_LAYOUT_NHWC, CAL_LAYOUT_AUTO } cal_image_layout;

/* Libraries round sizes and offsets differently, and one pixel's shift changes every value. */
typedef enum { CAL_AS_TORCHVISION, CAL_AS_HUGGING_FACE, CAL_AS_LETTERBOX } cal_rounding_style;

typedef struct {
    cal_resize_rule resize;
    cal_image_size size;
    int64_t longest; /* 0 for no bound */
    cal_resize_filter filter;
    cal_image_size
        crop; /* about the centre, padded with `fill` where the image is smaller; 0 for none */
    int64_t fill;
    cal_rounding_style style;
    double scale; /* NAN to choose by the input's type */
    bool
        for_bytes; /* the scale takes white to be 255, so deeper values are brought to that first */
    double mean[3], std[3];
    cal_channel_order order;
    cal_image_layout layout;
    char unknown_class[64]; /* of a processor that was taken to be like ViT's, or empty */
} cal_preprocess;

/* Reads the `preprocess` option: our own fields, or a preprocessor_config.json. */
cal_status cal_preprocess_parse(const json_t *json, cal_preprocess *out, cal_error *err);

/* Settles what was left to the model, its size included, from the input that the images feed. */
cal_status cal_preprocess_adapt(cal_preprocess *steps, const cal_port *input, cal_error *err);

/* Whether every image comes out in one size. */
bool cal_preprocess_is_fixed(const cal_preprocess *steps);

/* The rest need adapted steps, and are thread-safe. The shape has no batch axis. */
cal_shape cal_preprocess_shape(const cal_preprocess *steps, const cal_image *image);

/* Writes one sample of the input's type. Uses the image's pixels as scratch space. */
cal_status cal_preprocess_run(const cal_preprocess *steps, cal_image *image, const char *label,
                              const cal_port *input, const cal_limits *limits, void *out,
                              cal_error *err);
