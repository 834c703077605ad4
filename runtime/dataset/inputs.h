// The model inputs that a sample supplies.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/onnx/values.h"

enum { DYNAMIC_DIM = -1 };

// What an input of a model that reads tokens holds; see text_model.h.
typedef enum InputRole {
    ROLE_NONE,
    ROLE_TOKENS,
    ROLE_MASK,
    ROLE_POSITIONS,
    ROLE_TOKEN_TYPES,
    ROLE_CACHE_FLAG,
    ROLE_CACHE,
} InputRole;

typedef struct CacheLayout {
    const char *output_name;     // of the updated cache
    Shape shape;                 // with 0 for the axes below, and for any other of unknown size
    int batch_axis, length_axis; // -1 if the size is fixed
} CacheLayout;

typedef struct Input {
    const char *name;
    DType type;                 // type of the tensor, a sequence's tensors, or a map's values
    Shape shape;                // shape of those tensors; may have UNKNOWN_RANK or DYNAMIC_DIM axes
    const char *const *symbols; // indexed by axis; see DeclaredType
    Container container;
    DType key_type; // key type of a map, or of the maps in a sequence; otherwise DTYPE_UNKNOWN
    bool is_optional, has_default;
    const char *state_output_name; // the output that feeds it after the first sample, or nullptr
    const DeclaredType *state_output_type; // declared type of the output that feeds this state
    InputRole role;
    CacheLayout cache; // for ROLE_CACHE
} Input;
typedef Vec(Input) Inputs;

// Collects the non-constant inputs of `model`, and applies the --carry patterns in `carry`. An
// input that a pattern matches is a state input. False after `fail`.
bool collect_model_inputs(const Model *model, Arena *arena, Strings carry, Inputs *inputs);

// The two sides of a pattern like "present.*=past.*".
typedef struct NamePair {
    const char *from, *to;
} NamePair;
// `flag` is for messages. False after `fail_usage`.
bool parse_name_pair(Context *context, Arena *arena, const char *flag, const char *pattern,
                     NamePair *pair);
// If `name` matches `pair.from`, returns `pair.to` with its `*` replaced by the text that the other
// `*` matched; otherwise nullptr.
const char *rename_by_pair(Arena *arena, NamePair pair, const char *name);

// Whether qcc computes `input` from the tokens of a sample that lacks it.
bool input_is_derived(const Input *input);
// Whether every sample must supply `input`.
bool input_is_required(const Input *input);
// The only required input, or else the only optional one; nullptr if there are more or none.
const Input *inputs_find_single(Inputs inputs);
const Input *inputs_find(Inputs inputs, const char *name);
const Input *inputs_find_role(Inputs inputs, InputRole role); // the first, or nullptr
// Whether any of `arrays` is for a state input.
bool has_state_input(Inputs inputs, Arrays arrays);

bool input_accepts_shape(const Input *input, Shape shape);
// Describes one item of the sequence `input` as an Input.
Input input_get_item(const Input *input);
// Describes the keys or values of the map `input` as an Input: a vector of `type`.
Input input_get_column(const Input *input, DType type);

// For messages: "f32[?, 3]", "`x` f32[?, 3]", and a list of those.
const char *format_tensor_type(Arena *arena, DType type, Shape shape);
const char *format_input(Arena *arena, const Input *input);
const char *format_input_list(Arena *arena, Inputs inputs);
// Formats the reason for skipping an array or a file that matches none of `inputs`.
const char *format_unused_reason(Arena *arena, Inputs inputs);
// Appends item `index` of a comma-separated list of `count` items. Truncates a long list.
void append_list_item(Text *text, size_t index, size_t count, const char *item);
