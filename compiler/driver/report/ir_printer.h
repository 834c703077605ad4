// Prints graphs and rewrites in the syntax of an example's clauses.
#pragma once

#include "compiler/driver/report/rule_syntax.h"

// Prints the nodes that one of `globs` selects, as the body of an example. Returns false if no node
// is selected.
bool print_model_ir(Text *text, const Engine *engine, Strings globs);
// Prints `nodes`, which are in topological order, as the indented body of an example.
void print_example_body(Text *text, const Engine *engine, VariableNames *names, Nodes nodes);
// Marks removed nodes with `-`, and added nodes with `+`.
void print_rewrite_diff(Text *text, const Engine *engine, const Rewrite *rewrite);
