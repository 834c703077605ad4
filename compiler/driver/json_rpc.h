// JSON-RPC 2.0 messages, framed by the Content-Length header of the Language Server Protocol.
#pragma once

#include "compiler/driver/driver.h"

typedef enum RpcError {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_NOT_INITIALIZED = -32002,
} RpcError;

// A request or a notification.
typedef struct RpcMessage {
    const char *method; // nullptr if there is nothing to handle
    const cJSON *id;    // nullptr for a notification
    const cJSON *params;
} RpcMessage;

// Makes the driver's input unbuffered, which rpc_has_input requires. Call it before any read.
void rpc_open(Driver *driver);
// Whether a read would return without waiting for the client to start a message.
bool rpc_has_input(Driver *driver);
// Reads one message into `arena`, and responds with an error if it is malformed. Returns false at
// the end of the input.
bool rpc_receive(Driver *driver, Arena *arena, RpcMessage *message);

// These take ownership of `result` and `params`. A write error fails the driver's context.
void rpc_send_result(Driver *driver, const cJSON *id, cJSON *result); // nullptr for null
void rpc_send_error(Driver *driver, const cJSON *id, RpcError code, const char *text);
void rpc_send_notification(Driver *driver, const char *method, cJSON *params);
