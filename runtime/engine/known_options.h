// The options that C reads. The checker requires a rule file that declares one to give it the kind
// listed here. A rule file may leave any of them undeclared.
#pragma once

#include "runtime/ir/datum.h"

// X(identifier, name, kind). A list holds strings.
#define KNOWN_OPTIONS(X)                                                                           \
    /* The pipeline */                                                                             \
    X(OPTION_DEFAULT_MODE, "default_mode", DATUM_STRING)                                           \
    X(OPTION_MIN_OPSET, "min_opset", DATUM_INT)                                                    \
    X(OPTION_UPGRADE_KEEPS_UNDECLARED, "upgrade_keeps_undeclared", DATUM_BOOL)                     \
    X(OPTION_INTEGER_IO, "integer_io", DATUM_BOOL)                                                 \
    X(OPTION_STRICT_PINS, "strict_pins", DATUM_BOOL)                                               \
    X(OPTION_REWRITE_SQNR, "rewrite_sqnr", DATUM_FLOAT)                                            \
    X(OPTION_CHECK_DECLARED_TYPES, "check_declared_types", DATUM_BOOL)                             \
    X(OPTION_TRANSFORMERS_JS_DTYPE, "transformers_js_dtype", DATUM_STRING)                         \
    /* Canonicalization */                                                                         \
    X(OPTION_TRUST_AXIS_NAMES, "trust_axis_names", DATUM_BOOL)                                     \
    X(OPTION_SIMPLIFY, "simplify", DATUM_BOOL)                                                     \
    X(OPTION_DISTINCT_OPERATORS, "distinct_operators", DATUM_LIST)                                 \
    X(OPTION_FOLDING_KEEPS_SIZE, "folding_keeps_size", DATUM_BOOL)                                 \
    /* Inputs with an initializer */                                                               \
    X(OPTION_WEIGHT_OPERANDS, "weight_operands", DATUM_LIST)                                       \
    X(OPTION_PARAMETER_OPERANDS, "parameter_operands", DATUM_LIST)                                 \
    X(OPTION_BIAS_OPERATORS, "bias_operators", DATUM_LIST)                                         \
    X(OPTION_LISTED_WEIGHT_SHARE, "listed_weight_share", DATUM_FLOAT)                              \
    X(OPTION_CONSTANT_INPUTS, "constant_inputs", DATUM_LIST)                                       \
    X(OPTION_OVERRIDABLE_INPUTS, "overridable_inputs", DATUM_LIST)                                 \
    /* Inputs of text models */                                                                    \
    X(OPTION_TOKEN_INPUTS, "token_inputs", DATUM_LIST)                                             \
    X(OPTION_POSITION_INPUTS, "position_inputs", DATUM_LIST)                                       \
    X(OPTION_TOKEN_TYPE_INPUTS, "token_type_inputs", DATUM_LIST)                                   \
    X(OPTION_CACHE_PAIRS, "cache_pairs", DATUM_LIST)                                               \
    X(OPTION_CACHE_FLAG_INPUTS, "cache_flag_inputs", DATUM_LIST)                                   \
    X(OPTION_TEXT_LENGTH, "text_length", DATUM_INT)                                                \
    /* The target */                                                                               \
    X(OPTION_WARNS_IF_SLOWER, "warns_if_slower", DATUM_BOOL)                                       \
    X(OPTION_MAX_OPSET, "max_opset", DATUM_INT)                                                    \
    X(OPTION_FIXED_SHAPES, "fixed_shapes", DATUM_BOOL)                                             \
    X(OPTION_DOMAINS, "domains", DATUM_LIST)                                                       \
    X(OPTION_MISSING_OPERATORS, "missing_operators", DATUM_LIST)                                   \
    X(OPTION_RUNTIME_FORMAT_HOOK, "runtime_format_hook", DATUM_STRING)                             \
    X(OPTION_RUNTIME_NODE_HOOK, "runtime_node_hook", DATUM_STRING)                                 \
    /* The kernel check */                                                                         \
    X(OPTION_CHECK_KERNELS, "check_kernels", DATUM_BOOL)                                           \
    X(OPTION_FUSES_SIGNED_ACTIVATIONS, "fuses_signed_activations", DATUM_BOOL)                     \
    X(OPTION_FLOAT_PRODUCT_OPERATORS, "float_product_operators", DATUM_LIST)                       \
    X(OPTION_DEQUANTIZING_OPERATORS, "dequantizing_operators", DATUM_LIST)                         \
    X(OPTION_BARRIER_OPERATORS, "barrier_operators", DATUM_LIST)                                   \
    /* Calibration */                                                                              \
    X(OPTION_CALIBRATES, "calibrates", DATUM_BOOL)                                                 \
    X(OPTION_USES_SAMPLES, "uses_samples", DATUM_BOOL)                                             \
    X(OPTION_ALWAYS_BALANCES, "always_balances", DATUM_BOOL)                                       \
    X(OPTION_BALANCE_SAMPLES, "balance_samples", DATUM_INT)                                        \
    X(OPTION_SEQUENTIAL_ROUNDING, "refine_sequentially", DATUM_BOOL)                               \
    X(OPTION_CHECKS_OVERFLOW, "checks_overflow", DATUM_BOOL)                                       \
    X(OPTION_RANGES_MIGRATIONS, "ranges_migrations", DATUM_LIST)                                   \
    X(OPTION_METHOD, "method", DATUM_STRING)                                                       \
    X(OPTION_PERCENTILE, "percentile", DATUM_FLOAT)                                                \
    X(OPTION_AVERAGING, "averaging", DATUM_FLOAT)                                                  \
    X(OPTION_OVERLAP_SAMPLES, "overlap_samples", DATUM_BOOL)                                       \
    X(OPTION_OBSERVING_OPERATOR, "observing_operator", DATUM_STRING)                               \
    X(OPTION_SEGMENT_SIZE, "segment_size", DATUM_FLOAT)                                            \
    X(OPTION_REFINE_MEMORY, "refine_memory", DATUM_FLOAT)                                          \
    /* Rule selection */                                                                           \
    X(OPTION_FORCE, "force", DATUM_BOOL)                                                           \
    X(OPTION_FOLLOWER_GAIN, "follower_gain", DATUM_FLOAT)                                          \
    X(OPTION_IN_FLOAT, "in_float", DATUM_BOOL)                                                     \
    X(OPTION_WEIGHTS_ONLY, "weights_only", DATUM_BOOL)                                             \
    /* The precision search */                                                                     \
    X(OPTION_MIN_SQNR, "min_sqnr", DATUM_FLOAT)                                                    \
    X(OPTION_UNUSABLE_SQNR, "unusable_sqnr", DATUM_FLOAT)                                          \
    X(OPTION_MAX_SIZE, "max_size", DATUM_FLOAT)                                                    \
    X(OPTION_SPEED_WEIGHT, "speed_weight", DATUM_FLOAT)                                            \
    X(OPTION_GUARD_STEPS, "guard_steps", DATUM_LIST)                                               \
    /* The size budget */                                                                          \
    X(OPTION_SIZE_BUDGET, "size_budget", DATUM_FLOAT)                                              \
    X(OPTION_BUDGET_FORMATS, "budget_formats", DATUM_LIST)                                         \
    X(OPTION_WEIGHT_FORMAT, "weight_format", DATUM_STRING)                                         \
    /* Operator traits, for evaluation */                                                          \
    X(OPTION_DECIDING_OPERATORS, "deciding_operators", DATUM_LIST)                                 \
    X(OPTION_BLIND_OPERATORS, "blind_operators", DATUM_LIST)                                       \
    X(OPTION_JOINING_OPERATORS, "joining_operators", DATUM_LIST)                                   \
    X(OPTION_PASSING_OPERATORS, "passing_operators", DATUM_LIST)                                   \
    X(OPTION_CLAMPING_OPERATORS, "clamping_operators", DATUM_LIST)                                 \
    X(OPTION_CONTAINER_OPERATORS, "container_operators", DATUM_LIST)                               \
    X(OPTION_STOCHASTIC_OPERATORS, "stochastic_operators", DATUM_LIST)                             \
    X(OPTION_DISTRIBUTION_OPERATORS, "distribution_operators", DATUM_LIST)                         \
    X(OPTION_LOG_DISTRIBUTION_OPERATORS, "log_distribution_operators", DATUM_LIST)                 \
    X(OPTION_CLASSIFYING_OPERATORS, "classifying_operators", DATUM_LIST)                           \
    X(OPTION_PROJECTION_OPERATORS, "projection_operators", DATUM_LIST)                             \
    X(OPTION_ADJUSTING_OPERATORS, "adjusting_operators", DATUM_LIST)                               \
    X(OPTION_LOGIT_OUTPUTS, "logit_outputs", DATUM_LIST)                                           \
    X(OPTION_CACHE_OUTPUTS, "cache_outputs", DATUM_LIST)                                           \
    X(OPTION_PADDING_MASKS, "padding_masks", DATUM_LIST)                                           \
    X(OPTION_CLASS_AXIS_ATTRIBUTE, "class_axis_attribute", DATUM_STRING)                           \
    X(OPTION_SQUASHING_OPERATORS, "squashing_operators", DATUM_LIST)

#define KNOWN_OPTION_IDENTIFIER(identifier, name, kind) identifier,
typedef enum KnownOption { KNOWN_OPTIONS(KNOWN_OPTION_IDENTIFIER) KNOWN_OPTION_COUNT } KnownOption;

typedef struct KnownOptionInfo {
    const char *name;
    DatumKind kind;
} KnownOptionInfo;

extern const KnownOptionInfo known_options[KNOWN_OPTION_COUNT];
