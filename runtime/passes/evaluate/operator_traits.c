// Reads the operator traits that output selection needs from the options of the rules.
#include "runtime/engine/op_schema.h"
#include "runtime/passes/evaluate/accuracy.h"

static int get_class_axis(void *user, const Node *node) {
    Engine *engine = user;
    Datum name = get_option(engine, OPTION_CLASS_AXIS_ATTRIBUTE);
    const Declaration *declaration = engine_find_declaration(engine, node);
    const Parameter *declared = declaration && name.kind == DATUM_STRING
                                    ? find_declared_attribute(declaration, name.string)
                                    : nullptr;
    Datum axis = declared ? get_attribute_value(engine->context->arena, node, declared) : NONE;
    return axis.kind == DATUM_INT && llabs(axis.integer) <= MAX_RANK ? (int)axis.integer : -1;
}

OperatorTraits get_operator_traits(Engine *engine) {
    OperatorTraits traits = {
        .selection = get_list_option(engine, OPTION_DECIDING_OPERATORS),
        .shape_only = get_list_option(engine, OPTION_BLIND_OPERATORS),
        .concatenating = get_list_option(engine, OPTION_JOINING_OPERATORS),
        .pass_through = get_list_option(engine, OPTION_PASSING_OPERATORS),
        .clipping = get_list_option(engine, OPTION_CLAMPING_OPERATORS),
        .container = get_list_option(engine, OPTION_CONTAINER_OPERATORS),
        .stochastic = get_list_option(engine, OPTION_STOCHASTIC_OPERATORS),
        .probability = get_list_option(engine, OPTION_SQUASHING_OPERATORS),
        .distribution = get_list_option(engine, OPTION_DISTRIBUTION_OPERATORS),
        .log_distribution = get_list_option(engine, OPTION_LOG_DISTRIBUTION_OPERATORS),
        .classification = get_list_option(engine, OPTION_CLASSIFYING_OPERATORS),
        .projection = get_list_option(engine, OPTION_PROJECTION_OPERATORS),
        .logit_adjustment = get_list_option(engine, OPTION_ADJUSTING_OPERATORS),
        .logit_names = get_list_option(engine, OPTION_LOGIT_OUTPUTS),
        .cache_names = get_list_option(engine, OPTION_CACHE_OUTPUTS),
        .padding_mask_names = get_list_option(engine, OPTION_PADDING_MASKS),
        .get_class_axis = get_class_axis,
        .user = engine,
    };
    PUSH(engine->context->arena, traits.pass_through, OP_PORT);
    return traits;
}
