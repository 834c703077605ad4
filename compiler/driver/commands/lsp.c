// `qcc lsp`: the methods of the Language Server Protocol. The analysis is in compiler/lsp.
#include "compiler/driver/json_rpc.h"
#include "compiler/lsp/location.h"
#include "compiler/lsp/symbols.h"
#include "compiler/lsp/workspace.h"

typedef enum ServerState { SERVER_NEW, SERVER_RUNNING, SERVER_SHUT_DOWN } ServerState;

typedef struct Server {
    Driver *driver;
    Workspace workspace;
    ServerState state;
} Server;

// One message that is being handled.
typedef struct Call {
    Server *server;
    Context *context; // its arena is freed after the message, and its error is about `params`
    const cJSON *params;
    cJSON *result; // nullptr for null
} Call;

// Parameters --------------------------------------------------------------------------------------

// Returns the member of `json` at a dotted `path`, such as "position.line"; or nullptr.
static const cJSON *find_member(const Call *call, const cJSON *json, const char *path) {
    for (char *rest = string_copy(call->context->arena, path, strlen(path)); rest;)
        json = cJSON_GetObjectItemCaseSensitive(json, strsep(&rest, "."));
    return json;
}

// Each of these returns nullptr or false after `fail`.

static const char *read_string(const Call *call, const cJSON *json, const char *path) {
    const char *string = cJSON_GetStringValue(find_member(call, json, path));
    if (!string) fail(call->context, "`%s` must be a string", path);
    return string;
}

static bool read_integer(const Call *call, const char *path, int minimum, int *value) {
    const cJSON *number = find_member(call, call->params, path);
    if (!cJSON_IsNumber(number) || number->valuedouble != number->valueint ||
        number->valueint < minimum)
        return fail(call->context, "`%s` must be an integer from %d to %d", path, minimum, INT_MAX);
    *value = number->valueint;
    return true;
}

static Document *read_document(const Call *call) {
    const char *uri = read_string(call, call->params, "textDocument.uri");
    Document *document = uri ? workspace_find_document(&call->server->workspace, uri) : nullptr;
    if (uri && !document) fail(call->context, "the document %s is not open", uri);
    return document;
}

// Results -----------------------------------------------------------------------------------------

static void add_position(cJSON *range, const char *key, Position position) {
    cJSON *object = cJSON_AddObjectToObject(range, key);
    cJSON_AddNumberToObject(object, "line", (double)position.line);
    cJSON_AddNumberToObject(object, "character", (double)position.character);
}

// A span without a source stands for the start of the document.
static cJSON *create_range(Span span) {
    const Source *source = span.source ? span.source : &(Source){.text = ""};
    cJSON *range = cJSON_CreateObject();
    add_position(range, "start", convert_offset_to_position(source, span.begin));
    add_position(range, "end", convert_offset_to_position(source, span.end));
    return range;
}

static void add_markdown(cJSON *object, const char *key, const char *text) {
    cJSON *markup = cJSON_AddObjectToObject(object, key);
    cJSON_AddStringToObject(markup, "kind", "markdown");
    cJSON_AddStringToObject(markup, "value", text);
}

static const char *get_absolute_path(Arena *arena, const Source *source) {
    char resolved[PATH_MAX];
    return format(arena, "%s", realpath(source->path, resolved) ? resolved : source->path);
}

// Diagnostics -------------------------------------------------------------------------------------

static void add_diagnostic(cJSON *list, Diagnostic diagnostic) {
    cJSON *entry = json_append_object(list);
    cJSON_AddItemToObject(entry, "range", create_range(diagnostic.span));
    cJSON_AddNumberToObject(entry, "severity", diagnostic.severity == SEVERITY_ERROR ? 1 : 2);
    cJSON_AddStringToObject(entry, "source", "qcc");
    cJSON_AddStringToObject(entry, "message", diagnostic.message);
}

// Returns the list of those `diagnostics` that are in `source`.
static cJSON *create_diagnostic_list(Diagnostics diagnostics, const Source *source) {
    cJSON *list = cJSON_CreateArray();
    EACH (diagnostic, diagnostics)
        if (diagnostic.span.source == source) add_diagnostic(list, diagnostic);
    return list;
}

// `version` is nullptr for a file that is not open.
static void publish_diagnostics(Server *server, const char *uri, const int *version, cJSON *list) {
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "uri", uri);
    if (version) cJSON_AddNumberToObject(params, "version", *version);
    cJSON_AddItemToObject(params, "diagnostics", list);
    rpc_send_notification(server->driver, "textDocument/publishDiagnostics", params);
}

static void publish_for_document(Server *server, RuleAnalysis *analysis, const Document *document) {
    const SourceBuffer *buffer = find_document_buffer(analysis, document);
    cJSON *list =
        create_diagnostic_list(get_diagnostics(analysis), buffer ? buffer->source : nullptr);
    if (analysis->context.error)
        add_diagnostic(
            list, (Diagnostic){.severity = SEVERITY_ERROR, .message = analysis->context.error});
    publish_diagnostics(server, document->uri, &document->version, list);
}

// Publishes the diagnostics in files that are not open, and returns the paths of those files.
static Strings publish_for_other_files(Server *server, Arena *arena, RuleAnalysis *analysis) {
    Strings paths = {};
    Diagnostics diagnostics = get_diagnostics(analysis);
    EACH_REF (diagnostic, diagnostics) {
        const Source *source = diagnostic->span.source;
        bool is_repeated = diagnostic > diagnostics.items && diagnostic[-1].span.source == source;
        if (is_repeated || find_source_document(analysis, source)) continue;
        PUSH(arena, paths, get_absolute_path(arena, source));
        publish_diagnostics(server, convert_path_to_uri(arena, LAST(paths)), nullptr,
                            create_diagnostic_list(diagnostics, source));
    }
    return paths;
}

// Clears the diagnostics that the last check of `document` published for other files, except for
// those at `kept_paths` and those that are now open.
static void clear_other_files(Server *server, Arena *arena, const Document *document,
                              Strings kept_paths) {
    EACH (path, document->reported_paths) {
        bool is_kept = false;
        EACH (kept_path, kept_paths) is_kept |= string_equal(path, kept_path);
        EACH (other, server->workspace.documents) is_kept |= string_equal(path, other->path);
        if (!is_kept)
            publish_diagnostics(server, convert_path_to_uri(arena, path), nullptr,
                                cJSON_CreateArray());
    }
}

static Document *find_unchecked_document(const Server *server) {
    EACH (document, server->workspace.documents)
        if (document->needs_check) return document;
    return nullptr;
}

// Checks `document`, and with it all documents that have the same rules.
static void check_document(Server *server, Document *document) {
    Arena *arena = arena_new(server->workspace.arena);
    RuleAnalysis *analysis = workspace_analyze_document(&server->workspace, document);
    Strings reported_paths = publish_for_other_files(server, arena, analysis);
    EACH (member, server->workspace.documents) {
        if (!member->needs_check || !is_analysis_of(analysis, member)) continue;
        clear_other_files(server, arena, member, reported_paths);
        publish_for_document(server, analysis, member);
        document_mark_checked(member, analysis, reported_paths);
    }
    arena_free(arena);
}

// Document synchronization ------------------------------------------------------------------------

static void handle_open(Call *call) {
    Workspace *workspace = &call->server->workspace;
    const char *uri = read_string(call, call->params, "textDocument.uri"),
               *text = read_string(call, call->params, "textDocument.text");
    int version = 0;
    if (uri && text && read_integer(call, "textDocument.version", INT_MIN, &version))
        workspace_set_text(workspace, workspace_open_document(workspace, uri), text, version);
}

static void handle_change(Call *call) {
    Document *document = read_document(call);
    const cJSON *changes = find_member(call, call->params, "contentChanges"),
                *change = cJSON_GetArrayItem(changes, cJSON_GetArraySize(changes) - 1);
    const char *text = cJSON_GetStringValue(find_member(call, change, "text"));
    int version = 0;
    if (!text || cJSON_IsObject(find_member(call, change, "range")))
        fail(call->context, "`contentChanges` must end with the whole `text`, without a `range`");
    else if (document && read_integer(call, "textDocument.version", INT_MIN, &version))
        workspace_set_text(&call->server->workspace, document, text, version);
}

static void handle_close(Call *call) {
    Document *document = read_document(call);
    if (!document) return;
    clear_other_files(call->server, call->context->arena, document, (Strings){});
    publish_diagnostics(call->server, document->uri, nullptr, cJSON_CreateArray());
    workspace_close_document(&call->server->workspace, document);
}

static void handle_file_event(Call *call) {
    workspace_reload_files(&call->server->workspace);
}

// Queries -----------------------------------------------------------------------------------------

typedef struct Query {
    const RuleAnalysis *analysis;
    Cursor cursor;
    Symbols symbols;
    const Symbol *symbol; // the one at the cursor, or nullptr
} Query;

// The result has no symbols after `fail`, or if the document could not be loaded.
static Query run_query(const Call *call) {
    Arena *arena = call->context->arena;
    Document *document = read_document(call);
    int line = 0, character = 0;
    if (!document || !read_integer(call, "position.line", 0, &line) ||
        !read_integer(call, "position.character", 0, &character))
        return (Query){};
    Query query = {.analysis = workspace_analyze_document(&call->server->workspace, document)};
    const SourceBuffer *buffer = find_document_buffer(query.analysis, document);
    if (!buffer) return query;
    const Checker *checker = query.analysis->checker;
    size_t offset = convert_position_to_offset(
        buffer->source, (Position){.line = (size_t)line, .character = (size_t)character});
    query.cursor = analyze_cursor(arena, checker->syntax, buffer->source, offset);
    query.symbols = list_symbols(arena, checker, buffer, &query.cursor);
    query.symbol = find_cursor_symbol(arena, query.symbols, &query.cursor);
    return query;
}

static void handle_hover(Call *call) {
    Query query = run_query(call);
    if (!query.symbol) return;
    call->result = cJSON_CreateObject();
    add_markdown(
        call->result, "contents",
        format_hover_text(call->context->arena, query.analysis->checker->syntax, query.symbol));
    cJSON_AddItemToObject(call->result, "range", create_range(query.cursor.word.span));
}

static void handle_definition(Call *call) {
    Arena *arena = call->context->arena;
    Query query = run_query(call);
    if (!query.symbol || !query.symbol->definitions.count) return;
    call->result = cJSON_CreateArray();
    EACH (span, query.symbol->definitions) {
        const Document *document = find_source_document(query.analysis, span.source);
        cJSON *location = json_append_object(call->result);
        cJSON_AddStringToObject(
            location, "uri",
            document ? document->uri
                     : convert_path_to_uri(arena, get_absolute_path(arena, span.source)));
        cJSON_AddItemToObject(location, "range", create_range(span));
    }
}

// Whether `symbol` exists only because the word at the cursor binds it.
static bool is_bound_by_cursor(const Symbol *symbol, const Cursor *cursor) {
    return symbol->kind == SYMBOL_VARIABLE && symbol->definitions.count &&
           symbol->definitions.items[0].begin == cursor->word.span.begin;
}

static void handle_completion(Call *call) {
    Query query = run_query(call);
    if (call->context->error) return;
    call->result = cJSON_CreateArray();
    EACH_REF (symbol, query.symbols) {
        if (is_bound_by_cursor(symbol, &query.cursor)) continue;
        cJSON *item = json_append_object(call->result);
        cJSON_AddStringToObject(item, "label", symbol->name);
        cJSON_AddNumberToObject(item, "kind", symbol->kind);
        if (symbol->detail) cJSON_AddStringToObject(item, "detail", symbol->detail);
        if (symbol->documentation) add_markdown(item, "documentation", symbol->documentation);
        // By itself, an editor would replace only the part after the last dot or dash.
        if (!strpbrk(query.cursor.word.text, ".-")) continue;
        cJSON *edit = cJSON_AddObjectToObject(item, "textEdit");
        cJSON_AddItemToObject(edit, "range", create_range(query.cursor.word.span));
        cJSON_AddStringToObject(edit, "newText", symbol->name);
    }
}

// Lifecycle ---------------------------------------------------------------------------------------

static void handle_initialize(Call *call) {
    call->server->state = SERVER_RUNNING;
    call->result =
        cJSON_Parse("{\"capabilities\": {"
                    "  \"textDocumentSync\": {\"openClose\": true, \"change\": 1, \"save\": true},"
                    "  \"hoverProvider\": true,"
                    "  \"definitionProvider\": true,"
                    "  \"completionProvider\": {\"triggerCharacters\": [\".\"]}"
                    "}, \"serverInfo\": {\"name\": \"qcc\", \"version\": \"" QCC_VERSION "\"}}");
}

static void handle_shutdown(Call *call) {
    for (Document *document; (document = find_unchecked_document(call->server));)
        check_document(call->server, document);
    call->server->state = SERVER_SHUT_DOWN;
}

typedef struct Method {
    const char *name;
    void (*handle)(Call *call);
    bool is_request;
} Method;

static const Method methods[] = {
    {"initialize", handle_initialize, true},
    {"shutdown", handle_shutdown, true},
    {"textDocument/hover", handle_hover, true},
    {"textDocument/definition", handle_definition, true},
    {"textDocument/completion", handle_completion, true},
    {"textDocument/didOpen", handle_open},
    {"textDocument/didChange", handle_change},
    {"textDocument/didClose", handle_close},
    {"textDocument/didSave", handle_file_event},
    {"workspace/didChangeWatchedFiles", handle_file_event},
};

static const Method *find_method(RpcMessage message) {
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (string_equal(methods[i].name, message.method) &&
            methods[i].is_request == (message.id != nullptr))
            return &methods[i];
    return nullptr;
}

static void handle_request(Call *call, RpcMessage request) {
    Driver *driver = call->server->driver;
    ServerState state = call->server->state;
    const Method *method = find_method(request);
    bool is_initialize = method && method->handle == handle_initialize;
    if (state == SERVER_NEW && !is_initialize) {
        rpc_send_error(driver, request.id, RPC_NOT_INITIALIZED,
                       "the first request must be `initialize`");
    } else if (state == SERVER_SHUT_DOWN) {
        rpc_send_error(driver, request.id, RPC_INVALID_REQUEST, "the server has been shut down");
    } else if (state == SERVER_RUNNING && is_initialize) {
        rpc_send_error(driver, request.id, RPC_INVALID_REQUEST,
                       "the server is already initialized");
    } else if (!method) {
        rpc_send_error(driver, request.id, RPC_METHOD_NOT_FOUND,
                       format(call->context->arena, "there is no request `%s`", request.method));
    } else {
        method->handle(call);
        if (call->context->error)
            rpc_send_error(driver, request.id, RPC_INVALID_PARAMS, call->context->error);
        else
            rpc_send_result(driver, request.id, call->result);
    }
}

// A notification has no response, so an error goes to the client's log.
static void handle_notification(Call *call, RpcMessage notification) {
    const Method *method = find_method(notification);
    if (method && call->server->state == SERVER_RUNNING) method->handle(call);
    if (!call->context->error) return;
    cJSON *params = cJSON_CreateObject();
    cJSON_AddNumberToObject(params, "type", 1); // an error
    cJSON_AddStringToObject(
        params, "message",
        format(call->context->arena, "%s: %s", notification.method, call->context->error));
    rpc_send_notification(call->server->driver, "window/logMessage", params);
}

// Returns false after the notification `exit`, or at the end of the input.
static bool handle_next_message(Server *server) {
    Context context = {.arena = arena_new(server->workspace.arena), .threads = 1};
    RpcMessage message;
    bool continues = rpc_receive(server->driver, context.arena, &message);
    Call call = {.server = server, .context = &context, .params = message.params};
    if (message.method && message.id)
        handle_request(&call, message);
    else if (message.method && string_equal(message.method, "exit"))
        continues = false;
    else if (message.method)
        handle_notification(&call, message);
    arena_free(context.arena);
    return continues;
}

// Messages take precedence over checks, so a burst of edits is checked once.
bool run_lsp(Driver *driver) {
    Context *context = driver->context;
    if (!driver->in) return fail_usage(context, "only the qcc executable can run `lsp`");
    Server server = {.driver = driver,
                     .workspace = {.arena = context->arena,
                                   .standard_directory = find_standard_rules_directory(context),
                                   .rule_paths = driver->command_line.rules}};
    rpc_open(driver);
    while (!context->error) {
        Document *document = find_unchecked_document(&server);
        if (document && !rpc_has_input(driver))
            check_document(&server, document);
        else if (!handle_next_message(&server))
            return server.state == SERVER_SHUT_DOWN ||
                   fail(context, "the client ended the session without a `shutdown` request");
    }
    return false;
}
