#include "runtime/dataset/inputs.h"

#include "runtime/support/flag_usage.h"

#include <inttypes.h>

// Messages ----------------------------------------------------------------------------------------

void append_list_item(Text *text, size_t index, size_t count, const char *item) {
    enum { MAX_LISTED_ITEMS = 8 };
    if (index < MAX_LISTED_ITEMS)
        text_add(text, "%s%s", index ? ", " : "", string_escape(text->arena, item));
    else if (index == MAX_LISTED_ITEMS)
        text_add(text, " and %zu more", count - index);
}

static const char *get_type_name(Arena *arena, DType type) {
    if (type == DTYPE_UNKNOWN) return "bytes";
    return string_equal(dtype_get_name(type), "?") ? format(arena, "(ONNX type %d)", (int)type)
                                                   : dtype_get_name(type);
}

const char *format_tensor_type(Arena *arena, DType type, Shape shape) {
    Text text = {.arena = arena};
    text_add(&text, "%s[%s", get_type_name(arena, type), shape.rank == UNKNOWN_RANK ? "..." : "");
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t dim = shape.dims[axis];
        text_add(&text, "%s%s", axis ? ", " : "", dim < 0 ? "?" : format(arena, "%" PRId64, dim));
    }
    text_add(&text, "]");
    return text_get_string(&text);
}

const char *format_input(Arena *arena, const Input *input) {
    const char *type = input->key_type
                           ? format(arena, "map(%s, %s)", dtype_get_name(input->key_type),
                                    dtype_get_name(input->type))
                           : format_tensor_type(arena, input->type, input->shape);
    if (input->container == CONTAINER_SEQUENCE) type = format(arena, "sequence(%s)", type);
    return format(arena, "`%s` %s%s", string_escape(arena, input->name), type,
                  input->is_optional || input->has_default ? " (optional)" : "");
}

const char *format_input_list(Arena *arena, Inputs inputs) {
    Text text = {.arena = arena};
    for (size_t i = 0; i < inputs.count; i++)
        append_list_item(&text, i, inputs.count, format_input(arena, &inputs.items[i]));
    return inputs.count ? text_get_string(&text) : "none";
}

const char *format_unused_reason(Arena *arena, Inputs inputs) {
    return format(arena, "no input is left to feed; the model's inputs are %s",
                  format_input_list(arena, inputs));
}

// Finding inputs ----------------------------------------------------------------------------------

bool input_is_derived(const Input *input) {
    return input->role > ROLE_TOKENS && !input->is_optional && !input->has_default;
}

bool input_is_required(const Input *input) {
    return !input->state_output_name && !input->is_optional && !input->has_default &&
           !input_is_derived(input);
}

const Input *inputs_find_single(Inputs inputs) {
    const Input *required = nullptr, *optional = nullptr;
    size_t required_count = 0, optional_count = 0;
    EACH_REF (input, inputs) {
        if (input_is_required(input)) {
            required = input;
            required_count++;
        } else if (input->is_optional && !input->state_output_name) {
            optional = input;
            optional_count++;
        }
    }
    if (required_count) return required_count == 1 ? required : nullptr;
    return optional_count == 1 ? optional : nullptr;
}

const Input *inputs_find(Inputs inputs, const char *name) {
    EACH_REF (input, inputs)
        if (string_equal(input->name, name)) return input;
    return nullptr;
}

const Input *inputs_find_role(Inputs inputs, InputRole role) {
    EACH_REF (input, inputs)
        if (input->role == role) return input;
    return nullptr;
}

bool has_state_input(Inputs inputs, Arrays arrays) {
    EACH_REF (input, inputs)
        if (input->state_output_name && arrays_find(arrays, input->name)) return true;
    return false;
}

const char *rename_by_pair(Arena *arena, NamePair pair, const char *name) {
    const char *from = pair.from, *to = pair.to;
    const char *star = strchr(from, '*');
    if (!star) return string_equal(name, from) ? to : nullptr;
    size_t prefix_length = (size_t)(star - from), suffix_length = strlen(star + 1),
           length = strlen(name);
    if (length < prefix_length + suffix_length || strncmp(name, from, prefix_length) != 0 ||
        !string_equal(name + length - suffix_length, star + 1))
        return nullptr;
    const char *to_star = strchr(to, '*');
    return format(arena, "%.*s%.*s%s", (int)(to_star - to), to,
                  (int)(length - prefix_length - suffix_length), name + prefix_length, to_star + 1);
}

static size_t count_char(const char *string, char character) {
    size_t count = 0;
    for (; *string; string++) count += *string == character;
    return count;
}

bool parse_name_pair(Context *context, Arena *arena, const char *flag, const char *pattern,
                     NamePair *pair) {
    const char *equals = strchr(pattern, '=');
    *pair =
        (NamePair){.from = equals ? string_copy(arena, pattern, (size_t)(equals - pattern)) : "",
                   .to = equals ? equals + 1 : ""};
    size_t star_count = count_char(pair->from, '*');
    return (*pair->from && *pair->to && star_count <= 1 &&
            star_count == count_char(pair->to, '*')) ||
           fail_usage(context,
                      "%s takes OUTPUT=INPUT, with one `*` on each side or none, as in "
                      "'present.*=past_key_values.*'; found '%s'",
                      flag, pattern);
}

static const DeclaredType *get_declared_type(Arena *arena, const Value *value) {
    DeclaredType type = onnx_get_declared_type(arena, value);
    return arena_copy(arena, &type, sizeof type);
}

static bool apply_carry_pattern(const Model *model, Arena *arena, const char *pattern,
                                Inputs inputs) {
    Context *context = model->context;
    NamePair pair;
    if (!parse_name_pair(context, arena, "--carry", pattern, &pair)) return false;

    Text outputs = {.arena = arena};
    size_t listed_count = 0, matched_count = 0;
    EACH (use, model->graph->outputs) {
        const char *output = format(arena, "%s", use->value->name);
        append_list_item(&outputs, listed_count++, model->graph->outputs.count,
                         format(arena, "`%s`", output));
        const char *name = rename_by_pair(arena, pair, output);
        if (!name) continue;
        Input *input = (Input *)inputs_find(inputs, name);
        if (!input)
            return fail_usage(context, "--carry '%s' maps to `%s`, but the inputs are %s", pattern,
                              string_escape(arena, name), format_input_list(arena, inputs));
        if (input->state_output_name && !string_equal(input->state_output_name, output))
            return fail_usage(context, "--carry feeds %s from two outputs",
                              format_input(arena, input));
        input->state_output_name = output;
        input->state_output_type = get_declared_type(arena, use->value);
        matched_count++;
    }
    return matched_count || report_unused_flag(context, "--carry", pattern,
                                               "--carry '%s' matches none of the outputs: %s",
                                               pattern, text_get_string(&outputs));
}

bool collect_model_inputs(const Model *model, Arena *arena, Strings carry, Inputs *inputs) {
    EACH (value, model->graph->inputs) {
        if (value->constant) continue;
        const DeclaredType *declared = get_declared_type(arena, value);
        Input input = {
            .name = format(arena, "%s", value->name),
            .type = declared->element,
            .shape = declared->shape,
            .symbols = declared->symbols,
            .container = declared->container,
            .key_type = declared->key,
            .is_optional = declared->is_optional,
            .has_default = value->default_value,
        };
        if (input.type != DTYPE_STRING &&
            !dtype_get_bit_width(dtype_get_storage_type(input.type))) {
            if (!input_is_required(&input)) continue;
            return fail(
                model->context,
                "samples cannot feed input `%s`: its type is not declared, or is sparse, "
                "complex or a nested container. Declare a tensor, sequence, map or optional "
                "of numbers or strings, or quantize without samples",
                string_escape(arena, value->name));
        }
        PUSH(arena, *inputs, input);
    }
    EACH (pattern, carry)
        if (!apply_carry_pattern(model, arena, pattern, *inputs)) return false;
    return true;
}

// Matching arrays to inputs -----------------------------------------------------------------------

bool input_accepts_shape(const Input *input, Shape shape) {
    if (input->shape.rank == UNKNOWN_RANK) return true;
    if (input->shape.rank != shape.rank) return false;
    for (int axis = 0; axis < shape.rank; axis++)
        if (input->shape.dims[axis] != DYNAMIC_DIM && input->shape.dims[axis] != shape.dims[axis])
            return false;
    return true;
}

Input input_get_item(const Input *input) {
    return (Input){.name = input->name,
                   .type = input->type,
                   .shape = input->shape,
                   .container = input->key_type ? CONTAINER_MAP : CONTAINER_NONE,
                   .key_type = input->key_type};
}

Input input_get_column(const Input *input, DType type) {
    return (Input){.name = input->name, .type = type, .shape = {.rank = 1, .dims = {DYNAMIC_DIM}}};
}
