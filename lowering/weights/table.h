// The weight table: constants as they are, and linears' weights as they are packed.
#pragma once

#include "dialect/library.h"
#include "lowering/weights/weight.h"
#include "runtime/kernels/matmul/matmul.h"

typedef struct qopt_weight_table {
  qopt_context *context;
  qopt_weight *weights; ///< stb_ds array, in order of first use.
  /// stb_ds map from a description of the data to its place, so that nothing is stored twice.
  struct {
    char *key;
    int value;
  } *places;
} qopt_weight_table;

void qopt_weight_table_free(qopt_weight_table *table);

/// Whether `value` is a constant, or a view of one.
bool qopt_is_constant_data(MlirValue value);
bool qopt_has_constant_weights(qopt_quantized weight);

/// The place of an arith.constant or a splat. -1 after emitting an error.
int qopt_place_constant(qopt_weight_table *table, MlirOperation constant);
/// The place of constant weights, packed for `matmul`. -1 after emitting an error at `linear`.
int qopt_place_packed(qopt_weight_table *table, MlirOperation linear, const qopt_matmul *matmul,
                      qopt_quantized weight);
int qopt_place_filters(qopt_weight_table *table, MlirOperation op, const qopt_conv *conv,
                       qopt_quantized weight);
