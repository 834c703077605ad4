#include "compiler/lsp/cursor.h"

#include <ctype.h>
#include <parser.h>

// A token with its context. An array of them begins and ends with a zeroed one, so that the
// neighbors of every token can be read.
typedef struct ItemToken {
    int kind;
    Name name;
    bool expects_operand;
    struct ItemToken *clause;   // the keyword that starts its clause, modifier or item
    struct ItemToken *bracket;  // the innermost bracket that is open, within that clause
    struct ItemToken *opening;  // of a closing bracket
    struct ItemToken *variable; // of the opening bracket of a comprehension
    bool follows_equals;        // its clause has an earlier `=` outside brackets
    NameRole role;
} ItemToken;

typedef struct Item {
    ItemToken *first; // the keyword, after any `override`
    ItemToken *cursor;
} Item;

// Scanning ----------------------------------------------------------------------------------------

static void narrow_to_item(Span *item, Span candidate, size_t offset) {
    if (candidate.source != item->source) return;
    if (candidate.begin <= offset && candidate.begin > item->begin) item->begin = candidate.begin;
    if (candidate.begin > offset && candidate.begin < item->end) item->end = candidate.begin;
}

// Returns the text from the last start of an item at or before `offset`, up to the next one.
static Span find_item_text(const Syntax *syntax, const Source *source, size_t offset) {
    Span item = {.source = source, .end = source->length};
    EACH (span, syntax->item_spans) narrow_to_item(&item, span, offset);
    EACH (span, syntax->error_spans) narrow_to_item(&item, span, offset);
    return item;
}

// Scans `text` with an underscore inserted at `offset`, so that even an empty word or `ms.` is one
// name. The resulting names and spans omit the underscore.
static Item scan_item(Arena *arena, Span text, size_t offset) {
    const char *chars = text.source->text;
    const char *marked = format(arena, "%.*s_%.*s", (int)(offset - text.begin), chars + text.begin,
                                (int)(text.end - offset), chars + offset);
    Tokens tokens =
        scan_tokens(arena, BOX(arena, Source, .text = marked, .length = strlen(marked)));
    Item item = {.first = NEW_ARRAY(arena, ItemToken, tokens.count + 2) + 1};
    ItemToken *next = item.first;
    EACH (token, tokens) {
        size_t begin = text.begin + token.span.begin, end = text.begin + token.span.end;
        if (begin <= offset && offset < end) item.cursor = next;
        Span span = {
            .source = text.source, .begin = begin - (begin > offset), .end = end - (end > offset)};
        *next++ = (ItemToken){
            .kind = token.kind,
            .name = {.text = string_copy(arena, chars + span.begin, span.end - span.begin),
                     .span = span},
            .expects_operand = token.expects_operand};
    }
    if (item.first->kind == TOKEN_OVERRIDE) item.first++;
    return item;
}

// Structure ---------------------------------------------------------------------------------------

static bool is_name(const ItemToken *token) {
    return token->kind == TOKEN_NAME || token->kind == TOKEN_OPERATOR ||
           token->kind == TOKEN_INPUT_NAME;
}

static bool is_inside(const ItemToken *token, int bracket_kind) {
    return token->bracket && token->bracket->kind == bracket_kind;
}

// Whether `token` is the first of an element in a bracketed list.
static bool starts_element(const ItemToken *token) {
    return token->bracket && (token - 1 == token->bracket || token[-1].kind == ',');
}

static bool starts_clause(Item item, const ItemToken *token) {
    switch (token->kind) {
        // clang-format off
    case TOKEN_MATCH: case TOKEN_EACH: case TOKEN_WHEN: case TOKEN_LET: case TOKEN_REWRITE:
    case TOKEN_SAVES: case TOKEN_BECAUSE: case TOKEN_SET: case TOKEN_REQUIRE: case TOKEN_INPUT:
    case TOKEN_GRAPH: case TOKEN_EXPECT: case TOKEN_FOLD: case TOKEN_MEANS: case TOKEN_ON:
        return true;
    // clang-format on
    case TOKEN_ELEMENTS:
    case TOKEN_BINDS:
    case TOKEN_TRAITS:
    case TOKEN_SHARED: return item.first->kind == TOKEN_OP;
    case TOKEN_FOR: return !token->bracket;
    case TOKEN_OR: return item.first->kind == TOKEN_PATTERN;
    case '{': return token[-1].kind != ')' && item.first->kind != TOKEN_PIN;
    default: return false;
    }
}

// Sets the context of `token` from that of its predecessor.
static void link_token(Item item, ItemToken *token) {
    ItemToken *previous = token - 1;
    bool opens = previous->clause != previous &&
                 (previous->kind == '(' || previous->kind == '[' || previous->kind == '{');
    token->clause = previous->clause;
    token->bracket = opens ? previous : previous->bracket;
    token->follows_equals =
        previous->follows_equals || (previous->kind == '=' && !previous->bracket);
    if (previous->kind == TOKEN_FOR && is_inside(token, '[') && is_name(token))
        token->bracket->variable = token;
    if (token->bracket && (token->kind == ')' || token->kind == ']' || token->kind == '}')) {
        token->opening = token->bracket;
        token->bracket = token->opening->bracket;
    } else if (token == item.first || starts_clause(item, token)) {
        token->clause = token;
        token->bracket = nullptr;
        token->follows_equals = false;
    }
}

static bool is_in_pattern(const ItemToken *token) {
    int clause = token->clause->kind;
    return clause == TOKEN_MATCH || clause == TOKEN_EACH || clause == TOKEN_OR ||
           (clause == TOKEN_PATTERN && token->follows_equals);
}

// Roles -------------------------------------------------------------------------------------------

// Returns the role of a name in the part of an item before any `=`, clause or modifier.
static NameRole classify_in_header(Item item, const ItemToken *token) {
    bool is_item_name = token == item.first + 1;
    bool is_parameter = starts_element(token) && !token->bracket->bracket;
    switch (item.first->kind) {
    case TOKEN_DEF:
    case TOKEN_ANALYSIS:
    case TOKEN_TABLE:
        return is_item_name ? ROLE_FUNCTION : is_parameter ? ROLE_VARIABLE : ROLE_EXPRESSION;
    case TOKEN_OP:
        if (is_item_name || token[-1].kind == '|') return ROLE_OPERATOR;
        if (is_parameter) return ROLE_VARIABLE;
        if (!token->bracket && (token[-1].kind == TOKEN_ARROW || token[-1].kind == ','))
            return ROLE_NONE; // the name of an output
        for (const ItemToken *outer = token; outer->bracket; outer = outer->bracket)
            if (is_inside(outer, '{')) return ROLE_TYPE; // the kind or default of an attribute
        return ROLE_EXPRESSION;
    case TOKEN_PIN: return is_parameter ? ROLE_LABEL : ROLE_EXPRESSION;
    case TOKEN_PATTERN: return is_item_name ? ROLE_NODE : ROLE_VARIABLE;
    case TOKEN_OPTION: return is_item_name ? ROLE_OPTION : ROLE_TYPE;
    case TOKEN_STAGE: return is_item_name ? ROLE_RULE : ROLE_NONE;
    case TOKEN_TRAIT: return is_item_name ? ROLE_OPERATOR : ROLE_NONE;
    case TOKEN_DISABLE: return ROLE_RULE;
    case TOKEN_MODE: return ROLE_MODE;
    case TOKEN_TARGET: return ROLE_TARGET;
    default: return ROLE_NONE;
    }
}

// Returns ROLE_EXPRESSION for any name in an expression.
static NameRole classify_in_clause(Item item, const ItemToken *token) {
    bool is_target = !token->follows_equals && !token->bracket;
    switch (token->clause->kind) {
    case TOKEN_FOR: return ROLE_MODE;
    case TOKEN_ON: return ROLE_TARGET;
    case TOKEN_GROUP: return ROLE_MODE_OR_TARGET;
    case TOKEN_FAMILY: return ROLE_OPERATOR;
    case TOKEN_TRAITS: return token->bracket ? ROLE_VARIABLE : ROLE_OPERATOR;
    case TOKEN_SHARED: return ROLE_VARIABLE;
    case TOKEN_LET:
    case TOKEN_GRAPH:
    case TOKEN_REWRITE: return is_target ? ROLE_VARIABLE : ROLE_EXPRESSION;
    case TOKEN_SET:
        if (!is_target) return ROLE_EXPRESSION;
        return string_equal(item.first->name.text, get_stage_name(STAGE_INFER)) ? ROLE_FUNCTION
                                                                                : ROLE_OPTION;
    case TOKEN_INPUT:
        if (token - 1 == token->clause) return ROLE_VARIABLE;
        if (token[-1].kind == ':') return ROLE_TYPE;
        return is_inside(token, '[') ? ROLE_NONE : ROLE_EXPRESSION;
    default:
        return token->clause == item.first && !token->follows_equals
                   ? classify_in_header(item, token)
                   : ROLE_EXPRESSION;
    }
}

static bool is_attribute_name(const ItemToken *token) {
    return is_inside(token, '{') && starts_element(token) && token[1].kind != TOKEN_ELLIPSIS;
}

static NameRole classify_in_pattern(const ItemToken *token) {
    if (is_attribute_name(token)) return ROLE_ATTRIBUTE;
    if (token[-1].kind == ':' && token[-2].role != ROLE_ATTRIBUTE) return ROLE_CONSTRAINT;
    return token[1].kind == '(' ? ROLE_NODE : ROLE_OPERAND;
}

static NameRole classify_in_expression(const ItemToken *token) {
    if (is_attribute_name(token)) return ROLE_ATTRIBUTE;
    if (token[1].kind == '(') return ROLE_CALLEE;
    if (!is_inside(token, '(') || !starts_element(token)) return ROLE_EXPRESSION;
    return token[1].kind == ':' ? ROLE_LABEL : ROLE_ARGUMENT;
}

static NameRole classify_name(Item item, const ItemToken *token) {
    if (token[-1].role == ROLE_CONSTRAINT) return ROLE_CONSTRAINT;
    if (!token[-1].expects_operand && !starts_element(token)) return ROLE_NONE;
    if (*token->name.text == '.') return ROLE_INPUT;
    if (is_in_pattern(token)) return classify_in_pattern(token);
    NameRole role = classify_in_clause(item, token);
    return role == ROLE_EXPRESSION ? classify_in_expression(token) : role;
}

// Variables ---------------------------------------------------------------------------------------

// The variable of `[value for variable in list if filter]` is in scope except in `list`.
static bool is_in_comprehension_scope(const ItemToken *variable, const ItemToken *cursor) {
    for (const ItemToken *token = variable; token < cursor; token++)
        if (token->kind == TOKEN_IF && token[-1].kind != TOKEN_IN &&
            token->bracket == variable->bracket)
            return true;
    return cursor <= variable;
}

static bool is_pattern_variable(const ItemToken *token) {
    switch (token->role) {
    case ROLE_OPERAND: return token->kind == TOKEN_NAME && !dtype_from_name(token->name.text);
    case ROLE_ATTRIBUTE: return token[1].kind != ':';
    case ROLE_INPUT: return token[1].kind != '=';
    default: return false;
    }
}

// Whether `token` binds a variable, other than that of a comprehension, that the cursor can read.
static bool is_visible_binding(Item item, const ItemToken *token) {
    const ItemToken *cursor = item.cursor;
    if (is_in_pattern(token))
        return is_pattern_variable(token) && token <= cursor &&
               (item.first->kind != TOKEN_PATTERN || token->clause == cursor->clause);
    if (token->role != ROLE_VARIABLE) return false;
    switch (token->clause->kind) {
    case TOKEN_OP: return true;
    case TOKEN_LET:
    case TOKEN_GRAPH:
    case TOKEN_INPUT: return token == cursor || token < cursor->clause;
    default: return token->clause == item.first && token <= cursor;
    }
}

static Names collect_variables(Arena *arena, Item item) {
    Names variables = {};
    for (const ItemToken *bracket = item.cursor->bracket; bracket; bracket = bracket->bracket)
        if (bracket->variable && is_in_comprehension_scope(bracket->variable, item.cursor))
            PUSH(arena, variables, bracket->variable->name);
    for (const ItemToken *token = item.first; token->kind; token++) {
        Name name = token->name;
        name.text += *name.text == '.';
        if (is_visible_binding(item, token) && !string_equal(name.text, "_"))
            PUSH(arena, variables, name);
    }
    return variables;
}

// Callees -----------------------------------------------------------------------------------------

// Returns the names before the opening `bracket`: `f` in `f(`, and `A` and `B` in `A | B(x) {`.
static Names collect_callees(Arena *arena, const ItemToken *bracket) {
    Names names = {};
    if (bracket && bracket->kind == '{') bracket = bracket[-1].opening;
    for (const ItemToken *next = bracket; next && is_name(next - 1);
         next = next[-2].kind == '|' ? next - 2 : nullptr)
        PUSH(arena, names, next[-1].name);
    return names;
}

static const ItemToken *find_root_bracket(Item item) {
    for (const ItemToken *token = item.first; token->kind; token++)
        if (token->kind == '(' && token->clause->kind == TOKEN_MATCH) return token;
    return nullptr;
}

Cursor analyze_cursor(Arena *arena, const Syntax *syntax, const Source *source, size_t offset) {
    Span text = find_item_text(syntax, source, offset);
    size_t word_end = offset;
    while (word_end < text.end &&
           (isalnum((unsigned char)source->text[word_end]) || source->text[word_end] == '_'))
        word_end++;
    Item item = scan_item(arena, text, word_end);
    if (!item.cursor || !is_name(item.cursor))
        return (Cursor){.word = {.text = "", .span = {source, offset, offset}}};

    for (ItemToken *token = item.first; token->kind; token++) {
        link_token(item, token);
        if (is_name(token)) token->role = classify_name(item, token);
    }
    return (Cursor){.word = item.cursor->name,
                    .role = item.cursor->role,
                    .variables = collect_variables(arena, item),
                    .callees = collect_callees(arena, item.cursor->bracket),
                    .roots = collect_callees(arena, find_root_bracket(item)),
                    .is_in_pattern = is_in_pattern(item.cursor),
                    .is_in_expectation = item.cursor->clause->kind == TOKEN_EXPECT,
                    .is_in_declaration = item.first->kind == TOKEN_OP,
                    .is_in_pin = item.first->kind == TOKEN_PIN};
}
