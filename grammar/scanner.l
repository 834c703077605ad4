/* The tokens of .qrule files.
 *
 * Few words are reserved. The others are keywords only where a name is not valid: at the start of
 * a file or block, and directly after an operand. So `mode`, `to` and `input` remain available as
 * attribute and variable names, and newlines are not significant. */

%option reentrant bison-bridge bison-locations prefix="qrule_" extra-type="Parser *"
%option noyywrap nounput noinput noyyalloc noyyrealloc noyyfree nodefault never-interactive 8bit full
%s BLOCK_NAME
%x LUA LUA_LONG

%top{
#include <parser.h>

#include <errno.h>

#define YYSTYPE QRULE_STYPE
#define YYLTYPE QRULE_LTYPE
}

%{
#define YY_DECL static int scan_token(YYSTYPE *yylval_param, YYLTYPE *yylloc_param, yyscan_t yyscanner)
#define YY_USER_ACTION                                                                             \
    *yylloc = (Span){.source = yyextra->source,                                                    \
                     .begin = yyextra->offset,                                                     \
                     .end = yyextra->offset + (size_t)yyleng};                                     \
    yyextra->offset = yylloc->end;
#define YY_FATAL_ERROR(message) arena_fail_out_of_memory(yyget_extra(yyscanner)->syntax->arena)

static int scan_word(Parser *parser, Span span, YYSTYPE *value);
static int scan_string(Parser *parser, Span span, YYSTYPE *value);
static int report_invalid_token(Parser *parser, Span span, const char *message);
%}

letter  [A-Za-z_]
word    {letter}({letter}|[0-9])*
digits  [0-9]+
power   [eE][-+]?{digits}

%%

    // Only the names of modes and targets contain dashes.
    BEGIN(yyextra->expects_block_name ? BLOCK_NAME : INITIAL);

[ \t\r\n\f]+ |
#[^\n]*                         ;

lua[ \t\r\n]*"{"                { yyextra->chunk = *yylloc; yyextra->brace_depth = 1; BEGIN(LUA); }
<BLOCK_NAME>{word}("-"{word})+  return scan_word(yyextra, *yylloc, yylval);
{word}("."{word})*              return scan_word(yyextra, *yylloc, yylval);
"."{word}                       {
                                    yylval->TOKEN_INPUT_NAME = (Name){.text = string_copy(yyextra->syntax->arena, yytext + 1, (size_t)yyleng - 1), .span = *yylloc};
                                    return TOKEN_INPUT_NAME;
                                }
\"([^"\\\n]|\\.)*\"             return scan_string(yyextra, *yylloc, yylval);
\"([^"\\\n]|\\.)*               return report_invalid_token(yyextra, *yylloc, "this string has no closing quote");

{digits}                        {
                                    errno = 0;
                                    yylval->TOKEN_INTEGER = strtoll(yytext, nullptr, 10);
                                    return errno ? report_invalid_token(yyextra, *yylloc, "this number is too large")
                                                 : TOKEN_INTEGER;
                                }
{digits}"."{digits}{power}? |
{digits}{power}                 { yylval->TOKEN_REAL = strtod(yytext, nullptr); return TOKEN_REAL; }

"..."                           return TOKEN_ELLIPSIS;
".."                            return TOKEN_THROUGH;
"->"                            return TOKEN_ARROW;
"??"                            return TOKEN_OTHERWISE;
"==" |
"!=" |
[<>]=?                          {
                                    yylval->TOKEN_COMPARISON = (Name){.text = string_copy(yyextra->syntax->arena, yytext, (size_t)yyleng), .span = *yylloc};
                                    return TOKEN_COMPARISON;
                                }
[-+*/%(){}\[\],:=?|]            return yytext[0];

"&&" |
"||" |
"!"                             return report_invalid_token(yyextra, *yylloc, "conditions are joined with `and`, `or` and `not`");
"//"[^\n]* |
"--"[^\n]*                      return report_invalid_token(yyextra, *yylloc, "a comment starts with `#`");
'[^'\n]*'                       return report_invalid_token(yyextra, *yylloc, "strings must be in double quotes");
.[\x80-\xbf]*                   return report_invalid_token(yyextra, *yylloc, "unexpected character");

 /* Enough of Lua's tokens to find the brace that ends the block. A string may lack its closing quote,
  * or each quote in it would start another scan of the same text. */
<LUA>{
"--"?"["=*"["                   { yyextra->long_bracket_length = (int)(yytext + yyleng - strchr(yytext, '[')); BEGIN(LUA_LONG); }
"--"("["=*)?([^\[=\n][^\n]*)? |
"--="[^\n]* |
\"([^"\\\n]|\\(.|\n))*\"? |
'([^'\\\n]|\\(.|\n))*'? |
[^-{}\["']+                     ;
"{"                             yyextra->brace_depth++;
"}"                             {
                                    if (--yyextra->brace_depth == 0) {
                                        BEGIN(INITIAL);
                                        yylval->TOKEN_LUA = (Name){.text = "", .span = {.source = yyextra->source, .begin = yyextra->chunk.end, .end = yylloc->begin}};
                                        return TOKEN_LUA;
                                    }
                                }
.                               ;
}
<LUA_LONG>{
"]"=*/"]"                       { if (yyleng + 1 == yyextra->long_bracket_length) BEGIN(LUA); }
[^\]]+ |
"]"                             ;
}
<LUA,LUA_LONG><<EOF>>           { BEGIN(INITIAL); return report_invalid_token(yyextra, yyextra->chunk, "this block has no closing brace"); }
<INITIAL,BLOCK_NAME><<EOF>>     { *yylloc = (Span){.source = yyextra->source, .begin = yyextra->last_span.end, .end = yyextra->last_span.end}; return TOKEN_YYEOF; }

%%

typedef struct Keyword {
    const char *word;
    int token;
} Keyword;

static const Keyword reserved_words[] = {
    {"not", TOKEN_NOT},     {"if", TOKEN_IF},     {"true", TOKEN_TRUE},
    {"false", TOKEN_FALSE}, {"none", TOKEN_NONE}, {"shared", TOKEN_SHARED},
};

static const Keyword contextual_words[] = {
    {"use", TOKEN_USE},         {"disable", TOKEN_DISABLE},   {"option", TOKEN_OPTION},
    {"set", TOKEN_SET},         {"mode", TOKEN_MODE},         {"target", TOKEN_TARGET},
    {"domain", TOKEN_DOMAIN},   {"family", TOKEN_FAMILY},     {"def", TOKEN_DEF},
    {"op", TOKEN_OP},           {"pin", TOKEN_PIN},           {"example", TOKEN_EXAMPLE},
    {"for", TOKEN_FOR},         {"on", TOKEN_ON},             {"since", TOKEN_SINCE},
    {"until", TOKEN_UNTIL},     {"to", TOKEN_TO},             {"priority", TOKEN_PRIORITY},
    {"once", TOKEN_ONCE},       {"match", TOKEN_MATCH},       {"commutative", TOKEN_COMMUTATIVE},
    {"when", TOKEN_WHEN},       {"let", TOKEN_LET},           {"rewrite", TOKEN_REWRITE},
    {"saves", TOKEN_SAVES},     {"because", TOKEN_BECAUSE},   {"require", TOKEN_REQUIRE},
    {"fold", TOKEN_FOLD},       {"means", TOKEN_MEANS},       {"input", TOKEN_INPUT},
    {"graph", TOKEN_GRAPH},     {"expect", TOKEN_EXPECT},     {"and", TOKEN_AND},
    {"or", TOKEN_OR},           {"in", TOKEN_IN},             {"then", TOKEN_THEN},
    {"else", TOKEN_ELSE},       {"override", TOKEN_OVERRIDE}, {"group", TOKEN_GROUP},
    {"trait", TOKEN_TRAIT},     {"traits", TOKEN_TRAITS},     {"pattern", TOKEN_PATTERN},
    {"table", TOKEN_TABLE},     {"each", TOKEN_EACH},         {"elements", TOKEN_ELEMENTS},
    {"binds", TOKEN_BINDS},     {"analysis", TOKEN_ANALYSIS}, {"forward", TOKEN_FORWARD},
    {"backward", TOKEN_BACKWARD},
};

// Compares the first character inline, which avoids the call in nearly every comparison.
static bool is_word(const char *text, const char *keyword) {
    return *text == *keyword && string_equal(text, keyword);
}

static int scan_word(Parser *parser, Span span, YYSTYPE *value) {
    const char *text = string_copy(parser->syntax->arena, span.source->text + span.begin,
                                   span.end - span.begin);
    value->TOKEN_NAME = (Name){.text = text, .span = span};
    if ((*text >= 'A' && *text <= 'Z') || strchr(text, '.')) return TOKEN_OPERATOR;

    for (size_t i = 0; i < COUNT_OF(reserved_words); i++)
        if (is_word(text, reserved_words[i].word)) return reserved_words[i].token;
    if (parser->expects_operand) return TOKEN_NAME;
    for (size_t i = 0; i < COUNT_OF(contextual_words); i++)
        if (is_word(text, contextual_words[i].word)) return contextual_words[i].token;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        if (!is_word(text, get_stage_name(stage))) continue;
        value->TOKEN_STAGE = stage;
        return TOKEN_STAGE;
    }
    return TOKEN_NAME;
}

static int scan_string(Parser *parser, Span span, YYSTYPE *value) {
    char *text = NEW_ARRAY(parser->syntax->arena, char, span.end - span.begin), *end = text;
    for (size_t at = span.begin + 1; at + 1 < span.end; at++) {
        char c = span.source->text[at];
        if (c == '\\') {
            c = span.source->text[++at];
            if (c == 'n' || c == 'r')
                c = c == 'n' ? '\n' : '\r';
            else if (c != '"' && c != '\\')
                return report_invalid_token(parser, (Span){.source = span.source, .begin = at - 1, .end = at + 1},
                                 "only `\"`, `\\`, `n` and `r` may follow a backslash");
        }
        *end++ = c;
    }
    value->TOKEN_STRING = (Name){.text = text, .span = span};
    return TOKEN_STRING;
}

static int report_invalid_token(Parser *parser, Span span, const char *message) {
    syntax_report(parser->syntax, SEVERITY_ERROR, span, "%s", message);
    return TOKEN_QRULE_error;
}

static bool expects_operand_after(int token, int previous) {
    switch (token) {
    case '{': return previous == ')'; // attributes, as opposed to clauses
    case ')': case ']': case '}': case '?':
    case TOKEN_ELLIPSIS: case TOKEN_NAME: case TOKEN_INPUT_NAME: case TOKEN_OPERATOR: case TOKEN_STRING:
    case TOKEN_INTEGER: case TOKEN_REAL: case TOKEN_TRUE: case TOKEN_FALSE: case TOKEN_NONE:
    case TOKEN_LUA: case TOKEN_ONCE: case TOKEN_COMMUTATIVE: case TOKEN_OVERRIDE:
    case TOKEN_QRULE_error:
        return false;
    default: return true;
    }
}

int qrule_lex(YYSTYPE *value, YYLTYPE *span, Parser *parser) {
    bool expected_block_name = parser->expects_block_name;
    int token = scan_token(value, span, parser->scanner);
    if (++parser->syntax->token_count > MAX_TOKENS) {
        syntax_report(parser->syntax, SEVERITY_ERROR, *span, "the rules exceed the limit of %d tokens in total", MAX_TOKENS);
        return TOKEN_QRULE_error;
    }
    parser->expects_operand = expects_operand_after(token, parser->last_token);
    parser->expects_block_name = token == TOKEN_MODE || token == TOKEN_TARGET || token == TOKEN_ON ||
                                 token == TOKEN_GROUP ||
                                 ((token == ',' || token == '=') && parser->after_block_name);
    parser->after_block_name = token == TOKEN_NAME && expected_block_name;
    parser->last_token = token;
    parser->last_span = *span;
    return token;
}

void *qrule_alloc(yy_size_t size, yyscan_t scanner) {
    return arena_alloc(yyget_extra(scanner)->syntax->arena, 1, size);
}

/* Only a stack of buffers or a buffer that is being refilled would grow, and there is neither. */
void *qrule_realloc(void *block, yy_size_t size, yyscan_t scanner) {
    return nullptr;
}

void qrule_free(void *block, yyscan_t scanner) {}

Tokens scan_tokens(Arena *arena, const Source *source) {
    Parser parser = {.syntax = &(Syntax){arena}, .source = source};
    qrule_lex_init_extra(&parser, &parser.scanner);
    qrule__scan_bytes(source->text, (int)source->length, parser.scanner);
    Tokens tokens = {};
    YYSTYPE value;
    for (Token token; tokens.count < MAX_TOKENS && (token.kind = qrule_lex(&value, &token.span, &parser));) {
        if (parser.chunk.source) token.span = (Span){.source = source, .begin = parser.chunk.begin, .end = parser.offset};
        parser.chunk = (Span){};
        token.expects_operand = parser.expects_operand;
        PUSH(arena, tokens, token);
    }
    return tokens;
}

static bool starts_item(const char *text) {
    static const char *const words[] = {"use",    "disable", "option", "set", "mode", "target", "domain",
                                        "family", "def",     "op",     "pin", "lua",  "example",
                                        "group",  "trait",   "pattern", "table", "analysis", "override"};
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz");
    for (size_t i = 0; i < COUNT_OF(words) + STAGE_COUNT; i++) {
        const char *word = i < COUNT_OF(words) ? words[i] : get_stage_name((Stage)(i - COUNT_OF(words)));
        if (length == strlen(word) && strncmp(text, word, length) == 0) return text[length] == ' ' || text[length] == '\t';
    }
    return false;
}

// Returns the text that error recovery skips: from the item with the error up to the next line that
// starts an item and is not indented more deeply.
static Span find_error_span(const Parser *parser) {
    const char *text = parser->source->text;
    Span span = {.source = parser->source, .begin = parser->last_item_end};
    while (text[span.begin += strspn(text + span.begin, " \t\r\n\f")] == '#')
        span.begin += strcspn(text + span.begin, "\n");
    size_t indent = (size_t)span_get_column(span) - 1;
    for (span.end = span.begin; text[span.end += strcspn(text + span.end, "\n")];) {
        const char *line = text + ++span.end;
        size_t line_indent = strspn(line, " \t");
        if (span.end + strcspn(line, "\n") > parser->last_span.begin && line_indent <= indent &&
            starts_item(line + line_indent))
            break;
    }
    return span;
}

// After an error, a new parser starts at the next item.
void syntax_parse(Syntax *syntax, const Source *source, const RuleLayer *layer) {
    enum { MAX_SYNTAX_ERRORS = 20 };
    size_t start = 0;
    for (int errors = 0, rule_count = 0; errors < MAX_SYNTAX_ERRORS && syntax->token_count <= MAX_TOKENS; errors++) {
        Parser parser = {.syntax = syntax, .source = source, .layer = layer, .rule_count = rule_count,
                         .offset = start, .last_item_end = start};
        qrule_lex_init_extra(&parser, &parser.scanner);
        qrule__scan_bytes(source->text + start, (int)(source->length - start), parser.scanner);
        if (qrule_parse(&parser) == 0) return;
        PUSH(syntax->arena, syntax->error_spans, find_error_span(&parser));
        start = LAST(syntax->error_spans).end;
        rule_count = parser.rule_count;
    }
    syntax->is_incomplete = true;
}
