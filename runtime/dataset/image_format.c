#include "runtime/dataset/image_format.h"

#include <math.h>

#define NORMALIZATIONS                                                                             \
    "0..1, -1..1, 0..255, 0..65535, imagenet, or MEAN/STD such as 0.5,0.5,0.5/0.2,0.2,0.2"

// Shape -------------------------------------------------------------------------------------------

static bool is_channel_count(int64_t dim) {
    return dim == 1 || dim == 3;
}

// `dims` holds the input's last three dimensions.
static bool infer_layout(const Dataset *dataset, const int64_t *dims, ImageFormat *image) {
    enum { UNSPECIFIED, NCHW, NHWC };
    int layout = UNSPECIFIED;
    if (!parse_choice(dataset->context, "--image-layout", dataset->options.image_layout,
                      "nchw|nhwc", &layout))
        return false;
    const char *input = format_input(dataset->arena, image->input);
    if (layout == UNSPECIFIED) {
        if (is_channel_count(dims[0]) == is_channel_count(dims[2]))
            return fail_usage(dataset->context,
                              "cannot infer the channel axis (of size 1 or 3) of %s: pass "
                              "--image-layout nchw or nhwc",
                              input);
        layout = is_channel_count(dims[0]) ? NCHW : NHWC;
    }
    image->channels_last = layout == NHWC;
    int64_t channels = dims[image->channels_last ? 2 : 0];
    if (channels != DYNAMIC_DIM && !is_channel_count(channels))
        return fail_usage(dataset->context,
                          "--image-layout %s is incompatible with %s: images have 1 or 3 channels",
                          dataset->options.image_layout, input);
    image->channels = channels == 1 ? 1 : 3;
    return true;
}

static bool infer_size(const Dataset *dataset, const int64_t *declared_dims, ImageFormat *image) {
    const char *text = dataset->options.image_size;
    const char *input = format_input(dataset->arena, image->input);
    int64_t sides[2] = {declared_dims[0], declared_dims[1]};
    if (text) {
        char *end;
        sides[0] = sides[1] = strtoll(text, &end, 10);
        if (*end == 'x') sides[1] = strtoll(end + 1, &end, 10);
        if (*end || sides[0] < 1 || sides[1] < 1)
            return fail_usage(dataset->context,
                              "--image-size takes HEIGHTxWIDTH, such as 224x224; found '%s'", text);
    }
    for (int i = 0; i < 2; i++) {
        if (declared_dims[i] != DYNAMIC_DIM && declared_dims[i] != sides[i])
            return fail_usage(dataset->context, "--image-size %s is incompatible with %s", text,
                              input);
        if (sides[i] == 0 || sides[i] > MAX_IMAGE_SIDE)
            return fail_usage(dataset->context,
                              "an image for %s must have a height and width from 1 to %d", input,
                              MAX_IMAGE_SIDE);
        if (sides[i] == DYNAMIC_DIM) sides[i] = 0;
    }
    image->size = (ImageSize){.height = (int)sides[0], .width = (int)sides[1]};
    if (image->size.height && image->size.width) return true;
    if (image->batch_size > 1 || dataset->options.image_fit)
        return fail_usage(dataset->context,
                          "%s needs --image-size, since %s has a dynamic height or width",
                          image->batch_size > 1 ? "a batch of images" : "--image-fit", input);
    return true;
}

// Normalization -----------------------------------------------------------------------------------

// Parses one number, or one per channel. Returns the remaining text, or nullptr on error.
static const char *parse_numbers(const char *text, int channels, double numbers[3]) {
    for (int count = 1; count <= channels; count++) {
        char *end;
        double number = strtod(text, &end);
        if (end == text || !isfinite(number)) return nullptr;
        for (int i = count - 1; i < 3; i++) numbers[i] = number;
        if (*end != ',') return count == 1 || count == channels ? end : nullptr;
        text = end + 1;
    }
    return nullptr;
}

static const char *expand_normalization_preset(const char *name, bool bgr) {
    if (string_equal(name, "0..1")) return "0/255";
    if (string_equal(name, "-1..1")) return "127.5/127.5";
    if (string_equal(name, "imagenet"))
        return bgr ? "0.406,0.456,0.485/0.225,0.224,0.229" : "0.485,0.456,0.406/0.229,0.224,0.225";
    return name;
}

static bool infer_normalization(const Dataset *dataset, ImageFormat *image) {
    Context *context = dataset->context;
    const char *flag_value = dataset->options.normalize;
    const char *input = format_input(dataset->arena, image->input);
    bool is_float = dtype_is_float(image->input->type);
    if (!flag_value && is_float)
        return fail_usage(context,
                          "the pixel normalization for %s cannot be inferred from the model; pass "
                          "--normalize " NORMALIZATIONS,
                          input);
    image->keeps_stored_values = !flag_value && image->input->type == DTYPE_U16;
    image->is_16_bit = flag_value && string_equal(flag_value, "0..65535");
    if (!flag_value || string_equal(flag_value, "0..255") || image->is_16_bit) {
        for (int i = 0; i < 3; i++) image->deviation[i] = 1;
        int max_pixel = image->is_16_bit ? UINT16_MAX : UINT8_MAX;
        return dtype_get_max(image->input->type) >= max_pixel ||
               fail(context, "%s cannot represent pixel values from 0 to %d", input, max_pixel);
    }
    if (!is_float)
        return fail_usage(
            context, "--normalize %s is incompatible with %s, which takes integer pixel values",
            flag_value, input);

    const char *rest = parse_numbers(expand_normalization_preset(flag_value, image->bgr),
                                     image->channels, image->mean);
    rest =
        rest && *rest == '/' ? parse_numbers(rest + 1, image->channels, image->deviation) : nullptr;
    bool is_valid = rest && !*rest, is_in_pixel_units = false;
    for (int i = 0; i < 3; i++) {
        is_valid &= image->deviation[i] > 0;
        is_in_pixel_units |= image->mean[i] > 1 || image->deviation[i] > 1;
    }
    if (!is_valid)
        return fail_usage(context,
                          "--normalize takes " NORMALIZATIONS "; found '%s' for %d channel%s",
                          flag_value, image->channels, get_plural_suffix((size_t)image->channels));
    for (int i = 0; i < 3 && !is_in_pixel_units; i++) {
        image->mean[i] *= UINT8_MAX;
        image->deviation[i] *= UINT8_MAX;
    }
    return true;
}

bool infer_image_format(const Dataset *dataset, ImageFormat *image) {
    Context *context = dataset->context;
    const Input *input = inputs_find_single(dataset->inputs);
    bool is_numeric_tensor = input && !input->container && array_type_is_numeric(input->type);
    Shape shape = is_numeric_tensor ? input->shape : (Shape){};
    if (shape.rank == UNKNOWN_RANK)
        shape = (Shape){.rank = 4, .dims = {DYNAMIC_DIM, DYNAMIC_DIM, DYNAMIC_DIM, DYNAMIC_DIM}};
    if (shape.rank != 3 && shape.rank != 4)
        return fail(context,
                    "%s contains images, which require a single input of rank 3 or 4; found %s. "
                    "Save the inputs with np.savez instead",
                    dataset->path, format_input_list(dataset->arena, dataset->inputs));

    enum { RGB = 1, BGR };
    int fit = IMAGE_FIT_RESIZE, colors = RGB;
    const SampleOptions *options = &dataset->options;
    if (!parse_choice(context, "--image-fit", options->image_fit, "resize|crop|letterbox", &fit) ||
        !parse_choice(context, "--image-colors", options->image_colors, "rgb|bgr", &colors))
        return false;
    size_t batch_size = shape.rank == 4 && shape.dims[0] > 1 ? (size_t)shape.dims[0] : 1;
    *image = (ImageFormat){
        .input = input, .batch_size = batch_size, .fit = (ImageFit)fit, .bgr = colors == BGR};

    const int64_t *dims = shape.dims + shape.rank - 3;
    return infer_layout(dataset, dims, image) &&
           infer_size(dataset, dims + !image->channels_last, image) &&
           infer_normalization(dataset, image);
}
