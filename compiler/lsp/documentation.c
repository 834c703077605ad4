// The text that describes a symbol: from its source, or for a builtin from the language reference.
#include "compiler/lsp/symbols.h"

enum { MAX_EXCERPT_LINES = 12 };

static const unsigned char builtin_tables[] = {
#include <builtin_tables.inc>
    '\0'};

const char *format_signature(Arena *arena, const char *name, ParameterList parameters) {
    Text text = {arena};
    text_add(&text, "%s(", name);
    EACH_REF (parameter, parameters)
        text_add(&text, "%s%s%s", parameter == parameters.items ? "" : ", ", parameter->name.text,
                 parameter->variadic   ? "..."
                 : parameter->optional ? "?"
                                       : "");
    text_add(&text, ")");
    return text_get_string(&text);
}

// Builtins ----------------------------------------------------------------------------------------

ParameterList get_builtin_parameters(Arena *arena, const Builtin *builtin) {
    ParameterList parameters = {};
    for (size_t i = 0; i < builtin_parameter_count(builtin); i++)
        PUSH(arena, parameters,
             (Parameter){.name.text = builtin->parameters[i].name,
                         .optional = builtin->parameters[i].optional,
                         .variadic = builtin->parameters[i].kind == PARAM_REST});
    return parameters;
}

// Replaces each Markdown link `[label](target)` in `line` with its label.
static const char *remove_links(Arena *arena, const char *line) {
    Text text = {arena};
    for (const char *middle; (middle = strstr(line, "]("));) {
        const char *open = memrchr(line, '[', (size_t)(middle - line)),
                   *close = strchr(middle, ')');
        if (!open || !close) break;
        text_add(&text, "%.*s%.*s", (int)(open - line), line, (int)(middle - open - 1), open + 1);
        line = close + 1;
    }
    text_add(&text, "%s", line);
    return text_get_string(&text);
}

// A row has the form "| `name(x)`, `other` | Description. |". A description may refer to the
// functions of its row by their order, so the result lists them if there are several.
const char *find_builtin_documentation(Arena *arena, const char *name) {
    const char *call = format(arena, " `%s(", name), *word = format(arena, " `%s`", name);
    for (const char *row = (const char *)builtin_tables; (row = strstr(row, "\n| `"));) {
        row += strlen("\n|");
        size_t length = strcspn(row, "|");
        if (!memmem(row, length, call, strlen(call)) && !memmem(row, length, word, strlen(word)))
            continue;
        const char *cell = row + length + strlen("| ");
        const char *description =
            remove_links(arena, string_copy(arena, cell, strcspn(cell, "|") - 1));
        return memmem(row, length, "`, `", strlen("`, `"))
                   ? format(arena, "%.*s: %s", (int)length - 2, row + 1, description)
                   : description;
    }
    return nullptr;
}

// Source text -------------------------------------------------------------------------------------

static const char *find_line_start(const Source *source, const char *position) {
    const char *newline = memrchr(source->text, '\n', (size_t)(position - source->text));
    return newline ? newline + 1 : source->text;
}

const char *find_preceding_comment(Arena *arena, Span span) {
    const char *end = find_line_start(span.source, span.source->text + span.begin), *line = end;
    while (line > span.source->text) {
        const char *previous = find_line_start(span.source, line - 1);
        if (previous[strspn(previous, " \t")] != '#') break;
        line = previous;
    }
    Text comment = {arena};
    for (; line < end; line += strcspn(line, "\n") + 1) {
        line += strspn(line, " \t#");
        text_add(&comment, "%s%.*s", comment.length ? "\n" : "", (int)strcspn(line, "\n"), line);
    }
    return comment.chars;
}

// Returns the span of the item that contains `name`; or of its line, unless `is_item`.
static Span find_excerpt(const Syntax *syntax, Span name, bool is_item) {
    EACH (item, syntax->item_spans)
        if (is_item && item.source == name.source && item.begin <= name.begin &&
            name.begin < item.end)
            return item;
    return source_get_line_span(name.source, span_get_line(name));
}

static void add_excerpt(Text *text, Span span) {
    const char *begin = span.source->text + span.begin, *end = span.source->text + span.end,
               *cut = begin;
    for (int line_count = 0; cut < end; cut++)
        if (*cut == '\n' && ++line_count == MAX_EXCERPT_LINES) break;
    text_add(text, "%.*s\n%s", (int)(cut - begin), begin, cut < end ? "  # ...\n" : "");
}

const char *format_hover_text(Arena *arena, const Syntax *syntax, const Symbol *symbol) {
    Text text = {arena};
    text_add(&text, "```qrule\n");
    if (symbol->is_item || (!symbol->detail && symbol->definitions.count))
        EACH (definition, symbol->definitions)
            add_excerpt(&text, find_excerpt(syntax, definition, symbol->is_item));
    else
        text_add(&text, "%s\n", symbol->detail ? symbol->detail : symbol->name);
    text_add(&text, "```");
    if (symbol->documentation) text_add(&text, "\n\n%s", symbol->documentation);
    return text_get_string(&text);
}
