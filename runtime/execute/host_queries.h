// The answers to the `host_` builtins, for Context.host_queries.
#pragma once

#include "runtime/engine/engine.h"

extern const HostQueries host_queries;
