// qopt-fuse groups ops into kernels, in three steps:
//   prepare  makes explicit every copy that a result or a library op needs;
//   cluster  decides which ops share a kernel, and in what order the kernels run;
//   outline  moves each kernel into a function. dialect/kernel.h describes the outcome.
#pragma once

#include "dialect/builder.h"
#include "dialect/kernel.h"

void qopt_prepare_for_fusion(qopt_context *context, MlirOperation function);
/// A cast to the same format. Fused into its producer, it costs nothing.
MlirValue qopt_copy_for_fusion(qopt_builder *b, MlirValue value);
/// If `value` is block scales in another order, gives it a buffer that they are written straight
/// into, and returns that. Otherwise it returns `value`.
MlirValue qopt_place_swizzled(qopt_builder *b, MlirValue value);

typedef struct qopt_cluster {
  MlirOperation *ops; ///< stb_ds array, in their order in the function.
  bool is_kernel;     ///< If not, it is one op that stays as it is.
  qopt_dim rows;
  MlirValue epilogue_of; ///< May be null.
} qopt_cluster;

/// An stb_ds array of clusters in an order in which they can run. Cheap ops may be cloned.
qopt_cluster *qopt_cluster_ops(qopt_context *context, MlirOperation function);

/// The kernels made so far, by their text, so that equal ones are made once.
typedef struct qopt_kernel_names {
  char *key;
  MlirAttribute value;
} qopt_kernel_names;

/// Frees `clusters`.
void qopt_outline(qopt_context *context, MlirOperation function, qopt_cluster *clusters,
                  qopt_kernel_names **names);
