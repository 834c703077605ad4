// Resolves the names of operators, families and traits.
#include "compiler/checker.h"

// Splits `spelling` into domain and operator type, and expands a domain alias.
static Operator parse_operator_name(const Checker *checker, const char *spelling) {
    const char *dot = strrchr(spelling, '.');
    if (!dot) return (Operator){.name = spelling, .domain = "", .op_type = spelling};
    const char *domain = string_copy(checker->arena, spelling, (size_t)(dot - spelling));
    const DomainAlias *alias = map_get(&checker->domains, domain);
    if (alias) domain = alias->domain;
    if (!*domain || string_equal(domain, "ai.onnx"))
        return (Operator){.name = dot + 1, .domain = "", .op_type = dot + 1};
    return (Operator){
        .name = format(checker->arena, "%s%s", domain, dot), .domain = domain, .op_type = dot + 1};
}

const Operator *find_operator(const Checker *checker, const char *spelling) {
    return map_get(&checker->rules->operators, parse_operator_name(checker, spelling).name);
}

static void report_unknown_operator(Checker *checker, Name name) {
    Suggestion nearest = {.misspelled = name.text};
    EACH (known, checker->operator_names) suggestion_add_candidate(&nearest, known);
    const char *hint = format_suggestion(checker, nearest);
    ERROR(checker, name.span, "no `op` declares `%s`%s", name.text, hint);
}

static void add_member(Checker *checker, OperatorSet *set, const Operator *op) {
    EACH (member, set->members)
        if (member == op) return;
    PUSH(checker->arena, set->members, op);
}

// Adds the operators in `names` to `set`, expanding families. Returns false after an error that the
// remaining names would only repeat.
static bool add_members(Checker *checker, OperatorSet *set, Names names, bool declares, int depth) {
    EACH (name, names) {
        if (++checker->operator_reference_count == MAX_OPERATOR_REFERENCES + 1)
            ERROR(checker, set->names.items[0].span,
                  "the rules exceed the limit of %d operators after families are expanded",
                  MAX_OPERATOR_REFERENCES);
        if (checker->operator_reference_count > MAX_OPERATOR_REFERENCES) return false;
        const OperatorFamily *family = map_get(&checker->rules->families, name.text);
        if (family && depth == MAX_NESTING / 8) {
            ERROR(checker, name.span,
                  "family `%s` contains itself, or is nested more than %d levels deep", name.text,
                  depth);
            return false;
        }
        if (family && family->is_trait) {
            EACH (member, family->operators.members) add_member(checker, set, member);
            continue;
        }
        if (family) {
            if (!add_members(checker, set, family->operators.names, declares, depth + 1))
                return false;
            continue;
        }
        Operator parsed = parse_operator_name(checker, name.text);
        const Operator *op = map_get(&checker->rules->operators, parsed.name);
        if (!op && declares) {
            Operator *added = arena_copy(checker->arena, &parsed, sizeof parsed);
            map_put(checker->arena, &checker->rules->operators, parsed.name, added);
            PUSH(checker->arena, checker->operator_names, name.text);
            op = added;
        }
        if (!op && depth == 0) report_unknown_operator(checker, name);
        if (op) add_member(checker, set, op);
    }
    return true;
}

void resolve_operators(Checker *checker, OperatorSet *set) {
    add_members(checker, set, set->names, false, 0);
}

static void declare_operators(Checker *checker, Declaration *declaration) {
    const Header *header = &declaration->header;
    add_members(checker, &declaration->operators, declaration->operators.names, true, 0);
    EACH (member, declaration->operators.members) {
        Operator *op = map_get(&checker->rules->operators, member->name);
        EACH (other, op->declarations) {
            const Modifiers *a = &header->modifiers, *b = &other->header.modifiers;
            if (other->header.layer != header->layer || a->since > b->until || b->since > a->until)
                continue;
            report_redefinition(checker, "operator",
                                (Name){.text = op->name, .span = header->name.span},
                                other->header.name.span);
            break;
        }
        PUSH(checker->arena, op->declarations, declaration);
    }
}

// Traits ------------------------------------------------------------------------------------------

// Returns the trait that `use` names, or nullptr if there is none to join.
static OperatorFamily *find_trait(Checker *checker, const Declaration *declaration, TraitUse use) {
    OperatorFamily *trait = map_get(&checker->rules->families, use.name.text);
    if (trait && !trait->is_trait && trait->header.layer->rank > declaration->header.layer->rank)
        return nullptr; // a family has overridden it
    if (!trait || !trait->is_trait) {
        Suggestion nearest = {.misspelled = use.name.text};
        EACH (other, checker->syntax->families)
            if (other->is_trait) suggestion_add_candidate(&nearest, other->header.name.text);
        ERROR(checker, use.name.span, "there is no trait `%s`%s", use.name.text,
              format_suggestion(checker, nearest));
        return nullptr;
    }
    if (trait->applies_to_inputs && !use.inputs.count)
        ERROR(checker, use.name.span, "`%s` is a trait of inputs; name them, as in `%s(x)`",
              use.name.text, use.name.text);
    if (!trait->applies_to_inputs && use.inputs.count)
        ERROR(checker, use.name.span, "`%s` is a trait of operators, and takes no inputs",
              use.name.text);
    return trait;
}

static void join_traits(Checker *checker, const Declaration *declaration) {
    EACH (use, declaration->traits) {
        OperatorFamily *trait = find_trait(checker, declaration, use);
        if (!trait) continue;
        EACH (op, declaration->operators.members) add_member(checker, &trait->operators, op);
        EACH (input, use.inputs) {
            if (find_declared_input(declaration, input.text) == NO_SLOT)
                ERROR(checker, input.span, "this declaration has no input `%s`", input.text);
            EACH (op, declaration->operators.members)
                PUSH(checker->arena, trait->inputs,
                     format(checker->arena, "%s.%s", op->op_type, input.text));
        }
    }
}

Datum get_family_list(Arena *arena, const OperatorFamily *family) {
    Strings names = family->inputs;
    if (!family->applies_to_inputs)
        EACH (op, family->operators.members) PUSH(arena, names, op->op_type);
    Datum list = datum_list(arena, names.count);
    for (size_t i = 0; i < names.count; i++) list.list.items[i] = datum_string(names.items[i]);
    return list;
}

void define_operator_symbols(Checker *checker) {
    Syntax *syntax = checker->syntax;
    EACH (declaration, syntax->declarations) declare_operators(checker, declaration);
    EACH (declaration, syntax->declarations) join_traits(checker, declaration);
    EACH (family, syntax->families) {
        PUSH(checker->arena, checker->operator_names, family->header.name.text);
        resolve_operators(checker, &family->operators);
    }
}
