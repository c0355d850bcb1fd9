// The table of ATen operators, which each family's file holds a part of.
#pragma once

#include "import/aten/eager.h"
#include "import/aten/positions.h"

typedef struct aten_operator {
  const char *name;      ///< "aten.add", which also serves "aten.add_".
  const char *overloads; ///< With spaces between them.
  /// Returns the first result, which the caller reshapes and casts to what the graph records, and
  /// gives the others to aten_set_result. Returns null if the operator has no result.
  MlirValue (*convert)(aten_node *n);
  int variant; ///< For a function that converts several operators.
  aten_aliasing aliasing;
} aten_operator;

/// Each ends with a NULL name.
extern const aten_operator aten_activations[], aten_arithmetic[], aten_assembly[], aten_attention[],
    aten_creation[], aten_descriptors[], aten_gradients[], aten_grouped[], aten_indexing[],
    aten_matmuls[], aten_predicates[], aten_qparams[], aten_quantizers[], aten_reductions[],
    aten_routing[], aten_views[], aten_windows[];

/// Finds a target such as "aten.add_.Tensor". NULL if there is no converter for it.
const aten_operator *aten_find_operator(const char *target, bool *is_in_place);
