#include "grammar/syntax.h"

void syntax_report(Syntax *syntax, Severity severity, Span span, const char *format, ...) {
    size_t number = ++syntax->report_counts[severity];
    if (number > MAX_DIAGNOSTICS) return;
    if (number == MAX_DIAGNOSTICS) format = "too many diagnostics; the rest are omitted";
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_v(syntax->arena, format, arguments);
    va_end(arguments);
    PUSH(syntax->arena, syntax->diagnostics,
         (Diagnostic){.severity = severity, .span = span, .message = message});
}

Expr *expr_new(Arena *arena, ExprKind kind, Span span) {
    return BOX(arena, Expr, .kind = kind, .span = span, .slot = NO_SLOT);
}

Expr *expr_new_literal(Arena *arena, Datum literal, Span span) {
    Expr *expr = expr_new(arena, EXPR_LITERAL, span);
    expr->literal = literal;
    return expr;
}

Expr *expr_new_name(Arena *arena, Name name) {
    return expr_new_operation(arena, EXPR_NAME, name, name.span, nullptr, nullptr, nullptr);
}

Expr *expr_new_operation(Arena *arena, ExprKind kind, Name name, Span span, Expr *first,
                         Expr *second, Expr *third) {
    Expr *expr = expr_new(arena, kind, span);
    expr->name = name;
    Expr *operands[] = {first, second, third};
    for (size_t i = 0; i < COUNT_OF(operands) && operands[i]; i++)
        PUSH(arena, expr->arguments, (Argument){.value = operands[i]});
    return expr;
}

Pattern *pattern_new(Arena *arena, PatternKind kind, Name name, Span span) {
    return BOX(arena, Pattern, .kind = kind, .name = name, .span = span, .slot = NO_SLOT,
               .member_slot = NO_SLOT);
}

Definition *definition_new_table(Arena *arena, Header header, Name file) {
    Definition *definition =
        BOX(arena, Definition, .header = header, .body = expr_new(arena, EXPR_TABLE, file.span));
    definition->body->name = file;
    PUSH(arena, definition->parameters,
         (Parameter){.name = {.text = "_keys", .span = file.span}, .variadic = true});
    return definition;
}
