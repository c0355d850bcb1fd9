// Graph-to-graph passes. Each takes a verified module and returns false after emitting an error.
// api/pipeline.c gives them their names and their order.
#pragma once

#include "dialect/context.h"

typedef bool (*qopt_pass_fn)(qopt_context *context, MlirOperation module);

bool qopt_pass_dce(qopt_context *context, MlirOperation module);
bool qopt_pass_cse(qopt_context *context, MlirOperation module);
