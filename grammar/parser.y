/* The grammar of .qrule files. It accepts any clause in any block and any modifier on any item:
 * the checker reports misplaced ones with clearer messages. All memory is allocated in the arena. */

%require "3.8"
%define api.pure full
%define api.prefix {qrule_}
%define api.token.prefix {TOKEN_}
%define api.value.type union
%define api.location.type {Span}
%define parse.lac full
%define parse.error custom
%locations
%param {Parser *parser}
%expect 0

%code requires {
#include "grammar/syntax.h"

typedef struct Parser {
    Syntax *syntax;
    const Source *source;
    const RuleLayer *layer;
    int rule_count;

    void *scanner;
    size_t offset;
    size_t last_item_end; // the offset at which the last complete item ends
    Span last_span; // of the most recent token
    int last_token;
    bool expects_operand;
    bool expects_block_name, after_block_name; // of a mode or target
    Span chunk; // the start of the current Lua block
    int brace_depth, long_bracket_length; // inside a Lua block
} Parser;
}

%code provides {
int qrule_lex(QRULE_STYPE *value, Span *span, Parser *parser);
}

%code {
#include "runtime/support/suggestion.h"

#define YYMAXDEPTH YYINITDEPTH // so that the parser stack is never moved to the heap
#define YYINITDEPTH 400
#define YYLLOC_DEFAULT(span, parts, count)                                                         \
    ((span) = (Span){.source = parser->source,                                                     \
                     .begin = (count) ? YYRHSLOC(parts, 1).begin : YYRHSLOC(parts, 0).end,         \
                     .end = YYRHSLOC(parts, count).end})

#define ARENA (parser->syntax->arena)
#define NO_NAME ((Name){})
#define APPEND(result, list, ...) do { (result) = (list); PUSH(ARENA, result, __VA_ARGS__); } while (0)
#define START_LIST(result, ...) APPEND(result, (typeof(result)){}, __VA_ARGS__)
#define ADD(list, Type, ...) PUSH(ARENA, parser->syntax->list, BOX(ARENA, Type, __VA_ARGS__))
#define HEADER(item_name, item_modifiers, item_help)                                               \
    {.name = (item_name), .layer = parser->layer, .modifiers = (item_modifiers), .help = (item_help)}
#define OPERATION(kind, span, a, b, c) expr_new_operation(ARENA, kind, NO_NAME, span, a, b, c)
#define CALL(callee, callee_span, call_span, a, b)                                                 \
    expr_new_operation(ARENA, EXPR_CALL, (Name){.text = callee, .span = callee_span}, call_span, a, b, nullptr)

static void qrule_error(Span *span, Parser *parser, const char *message);
}

%token <Name> NAME "a name" OPERATOR "an operator" STRING "a string" LUA "`lua`" COMPARISON "a comparison"
%token <Name> INPUT_NAME "the name of an input"
%token <int64_t> INTEGER "an integer"
%token <double> REAL "a real number"
%token <Stage> STAGE "a rule"
%token USE "`use`" DISABLE "`disable`" OPTION "`option`" SET "`set`" MODE "`mode`" TARGET "`target`"
%token DOMAIN "`domain`" FAMILY "`family`" DEF "`def`" OVERRIDE "`override`" OP "`op`" PIN "`pin`" EXAMPLE "`example`"
%token GROUP "`group`" TRAIT "`trait`" TRAITS "`traits`"
%token PATTERN "`pattern`" TABLE "`table`" EACH "`each`" ELEMENTS "`elements`" BINDS "`binds`"
%token ANALYSIS "`analysis`" FORWARD "`forward`" BACKWARD "`backward`"
%token FOR "`for`" ON "`on`" SINCE "`since`" UNTIL "`until`" TO "`to`" PRIORITY "`priority`"
%token ONCE "`once`" COMMUTATIVE "`commutative`"
%token MATCH "`match`" WHEN "`when`" LET "`let`" REWRITE "`rewrite`" SAVES "`saves`"
%token BECAUSE "`because`" REQUIRE "`require`" FOLD "`fold`" MEANS "`means`"
%token INPUT "`input`" GRAPH "`graph`" EXPECT "`expect`"
%token AND "`and`" OR "`or`" NOT "`not`" IN "`in`" IF "`if`" THEN "`then`" ELSE "`else`"
%token TRUE "`true`" FALSE "`false`" NONE "`none`" SHARED "`shared`"
%token ELLIPSIS "`...`" THROUGH "`..`" ARROW "`->`" OTHERWISE "`??`"

%type <Names> names optional_names operator_names
%type <OperatorSet> operators
%type <Modifiers> modifiers
%type <int> version priority
%type <Direction> direction
%type <Parameter> parameter parameter_head
%type <ParameterList> parameters parameter_list attribute_parameters
%type <Clause> clause setting op_clause
%type <Clauses> block clauses
%type <Declaration *> declaration
%type <TraitUse> trait_use
%type <TraitUses> trait_uses
%type <Pattern *> alternative statement pattern element node variable binder attribute_rest inputs input_list input_binder
%type <Patterns> alternatives patterns pattern_list variables
%type <NamedPattern> attribute_pattern named_input
%type <NamedPatterns> attribute_patterns attribute_pattern_list
%type <Exprs> constraints choices
%type <Expr *> expr primary reason description range choice
%type <Datum> literal signed_literal
%type <Argument> argument attribute
%type <Arguments> arguments argument_list attributes attribute_list

%precedence CONSTRAINED
%precedence EACH
%precedence ELSE
%left OR
%left AND
%precedence NOT
%nonassoc COMPARISON IN
%right OTHERWISE
%left '+' '-'
%left '*' '/' '%'
%precedence NEGATION

%%

/* Items ---------------------------------------------------------------------------------------- */

items
    : %empty
    | items item
        { parser->last_item_end = @2.end; PUSH(ARENA, parser->syntax->item_spans, @2); }
    ;

item
    : USE NAME
        { PUSH(ARENA, parser->syntax->imports, (Import){.name = $2}); }
    | USE STRING
        { PUSH(ARENA, parser->syntax->imports, (Import){.name = $2, .is_path = true}); }
    | LUA
        { ADD(chunks, Header, .name = $1, .layer = parser->layer, .modifiers = NO_MODIFIERS); }
    | DISABLE names
        { EACH(name, $2) ADD(disables, Header, .name = name, .layer = parser->layer,
              .modifiers = NO_MODIFIERS); }
    | DOMAIN NAME '=' STRING
        { ADD(domains, DomainAlias, .header = HEADER($2, NO_MODIFIERS, nullptr), .domain = $4.text); }
    | GROUP NAME '=' names
        { ADD(groups, ConfigGroup, .header = HEADER($2, NO_MODIFIERS, nullptr), .members = $4); }
    | PATTERN NAME '(' optional_names ')' '=' alternatives
        { ADD(patterns, PatternDefinition, .header = HEADER($2, NO_MODIFIERS, nullptr), .parameters = $4,
              .alternatives = $7); }
    | TABLE NAME '=' STRING
        { PUSH(ARENA, parser->syntax->definitions,
               definition_new_table(ARENA, (Header)HEADER($2, NO_MODIFIERS, nullptr), $4)); }
    | TRAIT OPERATOR STRING
        { ADD(families, OperatorFamily, .header = HEADER($2, NO_MODIFIERS, $3.text), .is_trait = true); }
    | TRAIT OPERATOR '(' NAME ')' STRING
        { ADD(families, OperatorFamily, .header = HEADER($2, NO_MODIFIERS, $6.text), .is_trait = true,
              .applies_to_inputs = true); }
    | FAMILY OPERATOR '=' operators
        { ADD(families, OperatorFamily, .header = HEADER($2, NO_MODIFIERS, nullptr), .operators = $4); }
    | MODE NAME STRING block
        { ADD(items.modes, ConfigItem, .header = HEADER($2, NO_MODIFIERS, $3.text), .clauses = $4); }
    | MODE NAME ':' NAME STRING block
        { ADD(items.modes, ConfigItem, .header = HEADER($2, NO_MODIFIERS, $5.text), .base = $4, .clauses = $6); }
    | TARGET NAME STRING block
        { ADD(items.targets, ConfigItem, .header = HEADER($2, NO_MODIFIERS, $3.text), .clauses = $4); }
    | EXAMPLE STRING modifiers block
        { ADD(items.examples, ConfigItem, .header = HEADER($2, $3, nullptr), .clauses = $4); }
    | PIN STRING '{' arguments '}'
        { ADD(items.pins, Pin, .header = HEADER($2, NO_MODIFIERS, nullptr), .arguments = $4); }
    | STAGE NAME modifiers block
        { ADD(items.rules, Rule, .header = HEADER($2, $3, nullptr), .stage = $1, .clauses = $4,
              .position = parser->rule_count++); }
    | setting modifiers
        { Clauses clauses; START_LIST(clauses, $1);
          ADD(items.settings, ConfigItem, .header = HEADER($1.targets.items[0]->name, $2, nullptr),
              .clauses = clauses); }
    | OPTION NAME ':' choices '=' expr modifiers STRING
        { ADD(items.options, Option, .header = HEADER($2, $7, $8.text), .choices = $4, .default_value = $6,
              .kind_span = @4); }
    | DEF NAME '(' parameters ')' '=' expr
        { ADD(definitions, Definition, .header = HEADER($2, NO_MODIFIERS, nullptr), .parameters = $4,
              .body = $7); }
    | ANALYSIS NAME '(' parameter_head ')' direction '=' expr description
        { ParameterList subject; START_LIST(subject, $4);
          ADD(definitions, Definition, .header = HEADER($2, NO_MODIFIERS, nullptr), .parameters = subject,
              .direction = $6, .body = $8, .description = $9); }
    | OVERRIDE DEF NAME '(' parameters ')' '=' expr
        { ADD(definitions, Definition, .header = HEADER($3, NO_MODIFIERS, nullptr), .parameters = $5,
              .body = $8, .overrides = true); }
    | declaration
        { PUSH(ARENA, parser->syntax->declarations, $1); }
    ;

direction
    : FORWARD                           { $$ = DIRECTION_FORWARD; }
    | BACKWARD                          { $$ = DIRECTION_BACKWARD; }
    ;
description
    : %empty                            { $$ = nullptr; }
    | BECAUSE expr                      { $$ = $2; }
    ;

declaration
    : OP operators '(' parameters ')' attribute_parameters ARROW parameter_list modifiers
        { $$ = BOX(ARENA, Declaration, .header = HEADER($2.names.items[0], $9, nullptr), .operators = $2,
              .inputs = $4, .attributes = $6, .outputs = $8); }
    | declaration op_clause             { $$ = $1; PUSH(ARENA, $$->clauses, $2); }
    | declaration TRAITS trait_uses     { $$ = $1; EACH(trait, $3) PUSH(ARENA, $$->traits, trait); }
    ;
trait_uses
    : trait_use                         { START_LIST($$, $1); }
    | trait_uses ',' trait_use          { APPEND($$, $1, $3); }
    ;
trait_use
    : OPERATOR                          { $$ = (TraitUse){.name = $1}; }
    | OPERATOR '(' names ')'            { $$ = (TraitUse){.name = $1, .inputs = $3}; }
    ;

modifiers
    : %empty                            { $$ = NO_MODIFIERS; $$.span = @$; }
    | modifiers FOR names               { $$ = $1; $$.modes = $3; $$.span = @2; }
    | modifiers ON names                { $$ = $1; $$.targets = $3; $$.span = @2; }
    | modifiers SINCE version           { $$ = $1; $$.since = $3; $$.span = @2; }
    | modifiers UNTIL version           { $$ = $1; $$.until = $3; $$.span = @2; }
    | modifiers TO version              { $$ = $1; $$.to = $3; $$.span = @2; }
    | modifiers PRIORITY priority       { $$ = $1; $$.priority = $3; $$.span = @2; }
    | modifiers ONCE                    { $$ = $1; $$.once = true; $$.span = @2; }
    | modifiers COMMUTATIVE             { $$ = $1; $$.commutative = true; $$.span = @2; }
    ;

version  : INTEGER                      { $$ = $1 < INT_MAX ? (int)$1 : INT_MAX; };
priority : version | '-' version        { $$ = -$2; };

optional_names
    : %empty                            { $$ = (Names){}; }
    | names
    ;
names
    : NAME                              { START_LIST($$, $1); }
    | names ',' NAME                    { APPEND($$, $1, $3); }
    ;

operators : operator_names              { $$ = (OperatorSet){.names = $1}; };
operator_names
    : OPERATOR                          { START_LIST($$, $1); }
    | operator_names '|' OPERATOR       { APPEND($$, $1, $3); }
    ;

choices
    : choice                            { START_LIST($$, $1); }
    | choices '|' choice                { APPEND($$, $1, $3); }
    ;
choice
    : NAME                              { $$ = expr_new_name(ARENA, $1); }
    | literal                           { $$ = expr_new_literal(ARENA, $1, @1); }
    ;

attribute_parameters
    : %empty                            { $$ = (ParameterList){}; }
    | '{' parameters '}'                { $$ = $2; }
    ;
parameters
    : %empty                            { $$ = (ParameterList){}; }
    | parameter_list
    ;
parameter_list
    : parameter                         { START_LIST($$, $1); }
    | parameter_list ',' parameter      { APPEND($$, $1, $3); }
    ;
parameter
    : parameter_head
    | parameter_head ':' expr           { $$ = $1; $$.value = $3; }
    ;
parameter_head
    : NAME                              { $$ = (Parameter){.name = $1}; }
    | OPERATOR                          { $$ = (Parameter){.name = $1}; }
    | NAME '?'                          { $$ = (Parameter){.name = $1, .optional = true}; }
    | NAME ELLIPSIS                     { $$ = (Parameter){.name = $1, .variadic = true}; }
    ;

/* Clauses -------------------------------------------------------------------------------------- */

block : '{' clauses '}'                 { $$ = $2; };

clauses
    : %empty                            { $$ = (Clauses){}; }
    | clauses clause                    { APPEND($$, $1, $2); }
    | clauses EXPECT argument_list
        { $$ = $1; EACH(expectation, $3) PUSH(ARENA, $$, (Clause){.kind = CLAUSE_EXPECT, .span = @2,
              .value = expectation.value}); }
    ;

clause
    : MATCH statement                   { $$ = (Clause){.kind = CLAUSE_MATCH, .span = @1, .pattern = $2}; }
    | MATCH variables '=' statement
        { $$ = (Clause){.kind = CLAUSE_MATCH, .span = @1, .targets = $2, .pattern = $4}; }
    | EACH variables '=' statement
        { $$ = (Clause){.kind = CLAUSE_EACH, .span = @1, .targets = $2, .pattern = $4}; }
    | WHEN expr reason
        { $$ = (Clause){.kind = CLAUSE_WHEN, .span = @1, .value = $2, .detail = $3}; }
    | REQUIRE expr reason
        { $$ = (Clause){.kind = CLAUSE_REQUIRE, .span = @1, .value = $2, .detail = $3}; }
    | LET variables '=' expr
        { $$ = (Clause){.kind = CLAUSE_LET, .span = @1, .targets = $2, .value = $4}; }
    | REWRITE variables '=' expr
        { $$ = (Clause){.kind = CLAUSE_REWRITE, .span = @1, .targets = $2, .value = $4}; }
    | GRAPH variables '=' expr
        { $$ = (Clause){.kind = CLAUSE_GRAPH, .span = @1, .targets = $2, .value = $4}; }
    | INPUT variable range
        { $$ = (Clause){.kind = CLAUSE_INPUT, .span = @1, .pattern = $2, .detail = $3}; }
    | SAVES expr                        { $$ = (Clause){.kind = CLAUSE_SAVES, .span = @1, .value = $2}; }
    | BECAUSE expr                      { $$ = (Clause){.kind = CLAUSE_BECAUSE, .span = @1, .value = $2}; }
    | setting
    | SET NAME '(' expr ')' '=' expr
        { $$ = (Clause){.kind = CLAUSE_FACT, .span = @1, .detail = $4, .value = $7};
          START_LIST($$.targets, pattern_new(ARENA, PATTERN_ANY, $2, @2)); }
    ;

setting
    : SET NAME '=' expr
        { $$ = (Clause){.kind = CLAUSE_SET, .span = @1, .value = $4};
          START_LIST($$.targets, pattern_new(ARENA, PATTERN_ANY, $2, @2)); }
    ;

op_clause
    : FOLD expr                         { $$ = (Clause){.kind = CLAUSE_FOLD, .span = @1, .value = $2}; }
    | MEANS expr                        { $$ = (Clause){.kind = CLAUSE_MEANS, .span = @1, .value = $2}; }
    | ELEMENTS expr                     { $$ = (Clause){.kind = CLAUSE_ELEMENTS, .span = @1, .value = $2}; }
    | BINDS expr                        { $$ = (Clause){.kind = CLAUSE_BINDS, .span = @1, .value = $2}; }
    | REQUIRE expr reason
        { $$ = (Clause){.kind = CLAUSE_REQUIRE, .span = @1, .value = $2, .detail = $3}; }
    | SHARED NAME
        { $$ = (Clause){.kind = CLAUSE_SHARED, .span = @1, .value = expr_new_name(ARENA, $2)}; }
    ;

reason
    : %empty                            { $$ = nullptr; }
    | ELSE expr                         { $$ = $2; }
    ;
range
    : %empty                            { $$ = nullptr; }
    | IN expr THROUGH expr              { $$ = OPERATION(EXPR_LIST, @$, $2, $4, nullptr); }
    ;

/* Patterns ------------------------------------------------------------------------------------- */

statement
    : node
    | SHARED node                       { $$ = $2; $$->shared = true; }
    ;

alternatives
    : alternative                       { START_LIST($$, $1); }
    | alternatives OR alternative       { APPEND($$, $1, $3); }
    ;
alternative
    : element
    | NAME                              { $$ = pattern_new(ARENA, PATTERN_ANY, $1, @$); }
    ;

node
    : operators '(' inputs ')' attribute_patterns
        { $$ = $3; $$->span = @$; $$->operators = $1; $$->attributes = $5; }
    | NAME '(' patterns ')'
        { $$ = pattern_new(ARENA, PATTERN_CALL, NO_NAME, @$); $$->callee = $1; $$->inputs = $3; }
    ;

/* The value is the node pattern, with only its inputs. */
inputs
    : %empty                            { $$ = pattern_new(ARENA, PATTERN_NODE, NO_NAME, @$); }
    | input_list
    ;
input_list
    : pattern
        { $$ = pattern_new(ARENA, PATTERN_NODE, NO_NAME, @$); START_LIST($$->inputs, $1); }
    | input_list ',' pattern            { $$ = $1; PUSH(ARENA, $$->inputs, $3); }
    | input_list ',' named_input        { $$ = $1; PUSH(ARENA, $$->named_inputs, $3); }
    | named_input
        { $$ = pattern_new(ARENA, PATTERN_NODE, NO_NAME, @$); START_LIST($$->named_inputs, $1); }
    ;
named_input
    : INPUT_NAME '=' pattern            { $$ = (NamedPattern){.name = $1, .pattern = $3}; }
    | input_binder                      { $$ = (NamedPattern){.name = $1->name, .pattern = $1}; }
    | input_binder ':' constraints
        { $1->span = @$; $1->constraints = $3; $$ = (NamedPattern){.name = $1->name, .pattern = $1}; }
    ;
input_binder
    : INPUT_NAME                        { $$ = pattern_new(ARENA, PATTERN_ANY, $1, @$); }
    | INPUT_NAME '?'                    { $$ = pattern_new(ARENA, PATTERN_ANY, $1, @$); $$->optional = true; }
    ;

patterns
    : %empty                            { $$ = (Patterns){}; }
    | pattern_list
    ;
pattern_list
    : pattern                           { START_LIST($$, $1); }
    | pattern_list ',' pattern          { APPEND($$, $1, $3); }
    ;
pattern
    : variable
    | element
    | element '?'                       { $$ = $1; $$->optional = true; }
    | element ELLIPSIS                  { $$ = $1; $$->variadic = true; }
    ;
element
    : node
    | SHARED node                       { $$ = $2; $$->shared = true; }
    | NAME '=' node                     { $$ = $3; $$->name = $1; }
    | NAME '=' SHARED node              { $$ = $4; $$->name = $1; $$->shared = true; }
    | signed_literal
        { $$ = pattern_new(ARENA, PATTERN_LITERAL, NO_NAME, @$); $$->literal = $1; }
    | '[' patterns ']'
        { $$ = pattern_new(ARENA, PATTERN_LITERAL, NO_NAME, @$);
          $$->literal = datum_list(ARENA, $2.count);
          for (size_t i = 0; i < $2.count; i++) {
              if ($2.items[i]->kind != PATTERN_LITERAL)
                  syntax_report(parser->syntax, SEVERITY_ERROR, $2.items[i]->span, "a list in a pattern can contain only literals");
              $$->literal.list.items[i] = $2.items[i]->literal;
          } }
    ;

variables
    : variable                          { START_LIST($$, $1); }
    | variables ',' variable            { APPEND($$, $1, $3); }
    | variables ',' NONE                { APPEND($$, $1, pattern_new(ARENA, PATTERN_LITERAL, NO_NAME, @3)); }
    ;
variable
    : binder
    | binder ':' constraints %prec CONSTRAINED
        { $$ = $1; $$->span = @$; $$->constraints = $3; }
    | binder ':' constraints '[' patterns ']'
        { $$ = $1; $$->span = @$; $$->constraints = $3; $$->has_shape = true; $$->shape = $5; }
    ;
binder
    : NAME                              { $$ = pattern_new(ARENA, PATTERN_ANY, $1, @$); }
    | NAME '?'                          { $$ = pattern_new(ARENA, PATTERN_ANY, $1, @$); $$->optional = true; }
    | attribute_rest
    ;
constraints
    : NAME                              { START_LIST($$, expr_new_name(ARENA, $1)); }
    | constraints NAME                  { APPEND($$, $1, expr_new_name(ARENA, $2)); }
    | constraints unreserved_keyword
        { APPEND($$, $1, expr_new_name(ARENA, (Name){.text = span_format_text(ARENA, @2), .span = @2})); }
    ;
/* The scanner takes these for keywords after a name, but they are valid names of constraints. */
unreserved_keyword
    : STAGE {} | GROUP | TRAIT | TRAITS | PATTERN | TABLE | EACH | ELEMENTS | BINDS
    ;

attribute_patterns
    : %empty                            { $$ = (NamedPatterns){}; }
    | '{' attribute_pattern_list '}'    { $$ = $2; }
    ;
attribute_pattern_list
    : attribute_pattern                 { START_LIST($$, $1); }
    | attribute_pattern_list ',' attribute_pattern
        { APPEND($$, $1, $3); }
    ;
attribute_pattern
    : NAME
        { $$ = (NamedPattern){.name = $1, .pattern = pattern_new(ARENA, PATTERN_ANY, $1, @1)}; }
    | NAME ':' pattern                  { $$ = (NamedPattern){.name = $1, .pattern = $3}; $3->span = @$; }
    | OPERATOR ':' pattern              { $$ = (NamedPattern){.name = $1, .pattern = $3}; $3->span = @$; }
    | attribute_rest                    { $$ = (NamedPattern){.name = NO_NAME, .pattern = $1}; }
    ;
attribute_rest
    : ELLIPSIS
        { $$ = pattern_new(ARENA, PATTERN_ANY, NO_NAME, @$); $$->variadic = true; }
    | NAME ELLIPSIS                     { $$ = pattern_new(ARENA, PATTERN_ANY, $1, @$); $$->variadic = true; }
    ;

/* Expressions ---------------------------------------------------------------------------------- */

expr
    : primary
    | IF expr THEN expr ELSE expr       { $$ = OPERATION(EXPR_IF, @$, $2, $4, $6); }
    | expr OR expr                      { $$ = OPERATION(EXPR_OR, @$, $1, $3, nullptr); }
    | expr AND expr                     { $$ = OPERATION(EXPR_AND, @$, $1, $3, nullptr); }
    | expr OTHERWISE expr               { $$ = OPERATION(EXPR_COALESCE, @$, $1, $3, nullptr); }
    | NOT expr                          { $$ = CALL("not", @1, @$, $2, nullptr); }
    | expr COMPARISON expr              { $$ = CALL($2.text, @2, @$, $1, $3); }
    | expr IN expr                      { $$ = CALL("in", @2, @$, $1, $3); }
    | expr '+' expr                     { $$ = CALL("+", @2, @$, $1, $3); }
    | expr '-' expr                     { $$ = CALL("-", @2, @$, $1, $3); }
    | expr '*' expr                     { $$ = CALL("*", @2, @$, $1, $3); }
    | expr '/' expr                     { $$ = CALL("/", @2, @$, $1, $3); }
    | expr '%' expr                     { $$ = CALL("%", @2, @$, $1, $3); }
    | '-' expr %prec NEGATION           { $$ = CALL("negate", @1, @$, $2, nullptr); }
    ;

primary
    : literal                           { $$ = expr_new_literal(ARENA, $1, @$); }
    | NAME                              { $$ = expr_new_name(ARENA, $1); }
    | OPERATOR                          { $$ = expr_new_name(ARENA, $1); }
    | '(' expr ')'                      { $$ = $2; }
    | primary '[' expr ']'              { $$ = CALL("[]", @2, @$, $1, $3); }
    | '[' arguments ']'                 { $$ = expr_new(ARENA, EXPR_LIST, @$); $$->arguments = $2; }
    | '[' expr FOR NAME IN expr ']'
        { $$ = expr_new_operation(ARENA, EXPR_EACH, $4, @$, $2, $6, nullptr); }
    | '[' expr FOR NAME IN expr IF expr ']'
        { $$ = expr_new_operation(ARENA, EXPR_EACH, $4, @$, $2, $6, $8); }
    | NAME '(' arguments ')'            { $$ = CALL($1.text, @1, @$, nullptr, nullptr); $$->arguments = $3; }
    | OPERATOR '(' arguments ')' attributes
        { $$ = expr_new_operation(ARENA, EXPR_NODE, $1, @$, nullptr, nullptr, nullptr);
          START_LIST($$->operators.names, $1); $$->arguments = $3; $$->attributes = $5; }
    ;

arguments
    : %empty                            { $$ = (Arguments){}; }
    | argument_list
    ;
argument_list
    : argument                          { START_LIST($$, $1); }
    | argument_list ',' argument        { APPEND($$, $1, $3); }
    ;
argument
    : expr                              { $$ = (Argument){.value = $1}; }
    | expr ELLIPSIS                     { $$ = (Argument){.value = $1, .spread = true}; }
    | NAME ':' expr                     { $$ = (Argument){.label = $1, .value = $3}; }
    | INPUT_NAME '=' expr               { $$ = (Argument){.label = $1, .value = $3, .names_input = true}; }
    | ELLIPSIS
        { $$ = (Argument){.value = expr_new_name(ARENA, (Name){.text = "...", .span = @1}), .spread = true}; }
    ;

attributes
    : %empty                            { $$ = (Arguments){}; }
    | '{' attribute_list '}'            { $$ = $2; }
    ;
attribute_list
    : attribute                         { START_LIST($$, $1); }
    | attribute_list ',' attribute      { APPEND($$, $1, $3); }
    ;
attribute
    : NAME                              { $$ = (Argument){.label = $1, .value = expr_new_name(ARENA, $1)}; }
    | NAME ':' expr                     { $$ = (Argument){.label = $1, .value = $3}; }
    | OPERATOR ':' expr                 { $$ = (Argument){.label = $1, .value = $3}; }
    | NAME ELLIPSIS
        { $$ = (Argument){.value = expr_new_name(ARENA, $1), .spread = true}; }
    | ELLIPSIS
        { $$ = (Argument){.value = expr_new_name(ARENA, (Name){.text = "...", .span = @1}), .spread = true}; }
    ;

literal
    : INTEGER                           { $$ = datum_int($1); }
    | REAL                              { $$ = datum_float($1); }
    | STRING                            { $$ = datum_string($1.text); }
    | TRUE                              { $$ = datum_bool(true); }
    | FALSE                             { $$ = datum_bool(false); }
    | NONE                              { $$ = NONE; }
    ;
signed_literal
    : literal
    | '-' INTEGER                       { $$ = datum_int(-$2); }
    | '-' REAL                          { $$ = datum_float(-$2); }
    ;

%%

static void qrule_error(Span *span, Parser *parser, const char *) {
    // Bison calls this only when its stack overflows.
    syntax_report(parser->syntax, SEVERITY_ERROR, *span, "this expression is nested too deeply");
}

static bool has_symbol(const yysymbol_kind_t *symbols, int count, yysymbol_kind_t symbol) {
    for (int i = 0; i < count; i++)
        if (symbols[i] == symbol) return true;
    return false;
}

// Whether `symbol` can only extend a construct that is already complete. Error messages omit these
// from the list of expected tokens.
static bool is_continuation_token(yysymbol_kind_t symbol) {
    const char *name = yysymbol_name(symbol);
    return symbol == YYSYMBOL_AND || symbol == YYSYMBOL_OR || symbol == YYSYMBOL_OTHERWISE ||
           symbol == YYSYMBOL_COMPARISON || symbol == YYSYMBOL_ELLIPSIS || symbol == YYSYMBOL_IN ||
           (name[0] == '\'' && strchr("+-*/%[?|", name[1]));
}

static void add_symbol(Text *text, yysymbol_kind_t symbol) {
    const char *name = yysymbol_name(symbol);
    if (name[0] == '\'')
        text_add(text, "`%c`", name[1]);
    else
        text_add(text, "%s", name);
}

static void add_expected(Text *text, const yysymbol_kind_t *symbols, int count) {
    if (has_symbol(symbols, count, YYSYMBOL_STAGE) && !has_symbol(symbols, count, YYSYMBOL_USE)) {
        text_add(text, "a constraint, a shape, or the end of the pattern");
    } else if (has_symbol(symbols, count, YYSYMBOL_STAGE)) {
        text_add(text, "a rule or a declaration");
    } else if (has_symbol(symbols, count, YYSYMBOL_MATCH)) {
        text_add(text, "a clause, such as `match`, `when` or `rewrite`, or `}`");
    } else if (has_symbol(symbols, count, YYSYMBOL_IF)) {
        text_add(text, "an expression");
    } else if (has_symbol(symbols, count, YYSYMBOL_SHARED) && has_symbol(symbols, count, YYSYMBOL_NAME)) {
        text_add(text, "a pattern");
    } else {
        yysymbol_kind_t shown[YYNTOKENS];
        int total = 0;
        for (int i = 0; i < count; i++)
            if (count == 1 || !is_continuation_token(symbols[i])) shown[total++] = symbols[i];
        for (int i = 0; i < total; i++) {
            if (i) text_add(text, i + 1 < total ? ", " : " or ");
            add_symbol(text, shown[i]);
        }
    }
}

// Returns a suggestion if `word` is a misspelling of a keyword in `symbols`, or else "".
static const char *suggest_keyword(Arena *arena, const char *word, const yysymbol_kind_t *symbols, int count) {
    Suggestion nearest = {.misspelled = word};
    for (Stage stage = 0; stage < STAGE_COUNT && has_symbol(symbols, count, YYSYMBOL_STAGE); stage++)
        suggestion_add_candidate(&nearest, get_stage_name(stage));
    for (int i = 0; i < count; i++) {
        const char *name = yysymbol_name(symbols[i]);
        if (name[0] == '`' && name[1] >= 'a') suggestion_add_candidate(&nearest, string_copy(arena, name + 1, strlen(name) - 2));
    }
    return strlen(word) < 3 || (nearest.best && string_equal(nearest.best, word)) ? "" : suggestion_format(arena, nearest);
}

static int yyreport_syntax_error(const yypcontext_t *context, Parser *parser) {
    yysymbol_kind_t expected[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, expected, YYNTOKENS);
    Text text = {ARENA};
    add_expected(&text, expected, count);

    Span span = *yypcontext_location(context);
    const char *found = yypcontext_token(context) == YYSYMBOL_YYEOF
                            ? "the end of the file"
                            : format(ARENA, "`%s`", string_escape(ARENA, span_format_text(ARENA, span)));
    bool is_word = yypcontext_token(context) == YYSYMBOL_NAME || yypcontext_token(context) == YYSYMBOL_OPERATOR;
    const char *hint = is_word ? suggest_keyword(ARENA, span_format_text(ARENA, span), expected, count) : "";
    if (string_equal(found, "`=`") && has_symbol(expected, count, YYSYMBOL_COMPARISON)) hint = "; to compare, write `==`";
    syntax_report(parser->syntax, SEVERITY_ERROR, span, "expected %s, found %s%s", text_get_string(&text), found, hint);
    return 0;
}
