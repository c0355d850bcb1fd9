// Sorts a call's choices by expert, and cuts each expert's into tiles.
#pragma once

#include "runtime/abi.h"

/// Some of the choices of one expert.
typedef struct qopt_route {
  int64_t expert, count;
  const int64_t *choices; ///< Their numbers in the call, which are their rows in the result.
} qopt_route;

typedef struct qopt_routes {
  const qopt_route *of; ///< In the order of the experts. One that no row chose has none.
  int64_t count;
  int64_t longest;
} qopt_routes;

/// The routes lie in a workspace of this thread. A choice out of range is QOPT_INVALID_ARGUMENT.
QOPT_MUST_USE qopt_status qopt_find_routes(const qopt_experts_call *call, qopt_routes *routes);
