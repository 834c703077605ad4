#include "compiler/driver/json_rpc.h"

#include <ctype.h>
#include <poll.h>

// Enough for a rule file of the maximum size in which every byte is escaped.
enum { MAX_MESSAGE_SIZE = 8 * MAX_RULE_FILE_SIZE };

// Sending -----------------------------------------------------------------------------------------

static cJSON *create_message() {
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "jsonrpc", "2.0");
    return message;
}

static cJSON *create_response(const cJSON *id) {
    cJSON *response = create_message();
    cJSON_AddItemToObject(response, "id", id ? cJSON_Duplicate(id, false) : cJSON_CreateNull());
    return response;
}

static void send_message(Driver *driver, cJSON *message) {
    Arena *arena = arena_new(driver->context->arena);
    arena_defer(arena, json_delete, message);
    const char *body = json_serialize(arena, message, false);
    fprintf(driver->out, "Content-Length: %zu\r\n\r\n%s", strlen(body), body);
    driver_flush(driver);
    arena_free(arena);
}

void rpc_send_result(Driver *driver, const cJSON *id, cJSON *result) {
    cJSON *response = create_response(id);
    cJSON_AddItemToObject(response, "result", result ? result : cJSON_CreateNull());
    send_message(driver, response);
}

void rpc_send_error(Driver *driver, const cJSON *id, RpcError code, const char *text) {
    cJSON *response = create_response(id), *error = cJSON_AddObjectToObject(response, "error");
    cJSON_AddNumberToObject(error, "code", code);
    cJSON_AddStringToObject(error, "message", text);
    send_message(driver, response);
}

void rpc_send_notification(Driver *driver, const char *method, cJSON *params) {
    cJSON *notification = create_message();
    cJSON_AddStringToObject(notification, "method", method);
    cJSON_AddItemToObject(notification, "params", params);
    send_message(driver, notification);
}

// Receiving ---------------------------------------------------------------------------------------

void rpc_open(Driver *driver) {
    setvbuf(driver->in, nullptr, _IONBF, 0);
}

bool rpc_has_input(Driver *driver) {
    return poll(&(struct pollfd){.fd = fileno(driver->in), .events = POLLIN}, 1, 0) > 0;
}

// Returns SIZE_MAX unless `value` is a decimal number of at most MAX_MESSAGE_SIZE.
static size_t parse_content_length(const char *value) {
    value += strspn(value, " \t");
    char *end;
    unsigned long long length = strtoull(value, &end, 10);
    bool is_number = isdigit((unsigned char)*value) && !end[strspn(end, " \t\r\n")];
    return is_number && length <= MAX_MESSAGE_SIZE ? length : SIZE_MAX;
}

// Reads up to an empty line. The field may start anywhere in a line, so that the body of a message
// without a valid length is skipped. Returns false at the end of the input.
static bool read_header(FILE *in, size_t *content_length) {
    static const char field[] = "Content-Length:";
    char *line = nullptr;
    size_t capacity = 0;
    ssize_t length;
    *content_length = SIZE_MAX;
    while ((length = getline(&line, &capacity, in)) > 0 && strspn(line, "\r\n") < (size_t)length)
        for (const char *match = line; (match = strcasestr(match, field));)
            *content_length = parse_content_length(match += strlen(field));
    free(line);
    return length > 0;
}

// Returns the code unit of the escape `\uXXXX` at `text`, or -1.
static long parse_unicode_escape(const char *text) {
    for (int i = 0; i < 6; i++)
        if (i < 2 ? text[i] != "\\u"[i] : !isxdigit((unsigned char)text[i])) return -1;
    return strtol((char[]){text[2], text[3], text[4], text[5], '\0'}, nullptr, 16);
}

// An editor's buffer may contain NUL, at which cJSON would truncate a string, or an unpaired
// surrogate, which it would reject. U+FFFD replaces them, and keeps all positions valid.
static void replace_unsupported_escapes(char *json) {
    enum { HIGH_SURROGATE = 0xd800 >> 10, LOW_SURROGATE = 0xdc00 >> 10, ESCAPE_LENGTH = 6 };
    for (char *escape = json; (escape = strchr(escape, '\\')) && escape[1]; escape += 2) {
        long unit = parse_unicode_escape(escape), block = unit / 1024;
        if (block == HIGH_SURROGATE &&
            parse_unicode_escape(escape + ESCAPE_LENGTH) / 1024 == LOW_SURROGATE)
            escape += ESCAPE_LENGTH;
        else if (unit == 0 || block == HIGH_SURROGATE || block == LOW_SURROGATE)
            for (int i = 0; i < 4; i++) escape[2 + i] = "fffd"[i];
    }
}

static RpcMessage parse_message(Driver *driver, const cJSON *json) {
    const cJSON *id = cJSON_GetObjectItemCaseSensitive(json, "id");
    const char *method = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "method"));
    const char *version = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "jsonrpc"));
    bool has_valid_id = cJSON_IsNumber(id) || cJSON_IsString(id);
    if (!method && (cJSON_HasObjectItem(json, "result") || cJSON_HasObjectItem(json, "error")))
        return (RpcMessage){}; // a response, which must not get another
    if (version && string_equal(version, "2.0") && method && (!id || has_valid_id))
        return (RpcMessage){
            .method = method, .id = id, .params = cJSON_GetObjectItemCaseSensitive(json, "params")};
    rpc_send_error(driver, has_valid_id ? id : nullptr, RPC_INVALID_REQUEST,
                   "a message must be an object with `jsonrpc` \"2.0\" and a string `method`, and "
                   "its `id` must be a number or a string");
    return (RpcMessage){};
}

bool rpc_receive(Driver *driver, Arena *arena, RpcMessage *message) {
    *message = (RpcMessage){};
    size_t length;
    if (!read_header(driver->in, &length)) return false;
    if (length == SIZE_MAX) {
        rpc_send_error(driver, nullptr, RPC_PARSE_ERROR,
                       format(arena, "the header needs a Content-Length of at most %d bytes",
                              MAX_MESSAGE_SIZE));
        return true;
    }
    char *body = NEW_ARRAY(arena, char, length + 1);
    if (fread(body, 1, length, driver->in) != length) return false;
    replace_unsupported_escapes(body);
    const char *end = body;
    cJSON *json = cJSON_ParseWithOpts(body, &end, true);
    arena_defer(arena, json_delete, json);
    if (json && end == body + length)
        *message = parse_message(driver, json);
    else
        rpc_send_error(
            driver, nullptr, RPC_PARSE_ERROR,
            format(arena, "the message is not valid JSON: the error is at byte %td", end - body));
    return true;
}
