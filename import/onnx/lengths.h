// Lengths that ONNX defines by cases, such as a slice that is cut to its axis.
//
// A length is a polynomial, but one with floor division can say "if": for sizes that a tensor can
// have, (d + 2^48) // 2^48 is 1 where d >= 0 and 0 elsewhere. That is tried first. If a later node
// cannot work with the result, the import starts over with one case assumed, and checked by calls.
#pragma once

#include "import/onnx/node.h"

/// Has every call check that `size` is not negative, or with `nonzero`, that it is not 0.
void onnx_assume(onnx_node *n, qopt_dim size, bool nonzero);

/// 1 where `d` >= 0, otherwise 0. QOPT_DIM_INVALID if that cannot be said, or has been given up.
qopt_dim onnx_indicator(onnx_node *n, qopt_dim d);
/// max(d, 0).
qopt_dim onnx_positive_part(onnx_node *n, qopt_dim d);

/// Gives up the cases that `obstacle` depends on, preferring the outcome that makes it 0; with
/// QOPT_DIM_INVALID, all cases. If there are any, the import starts over.
void onnx_give_up_cases(onnx_model *model, qopt_dim obstacle);

/// Gives up a case in `count` unless later passes have room to work with it. They multiply counts
/// and divide them into tiles, and a length's text is limited.
void onnx_keep_simple(onnx_node *n, qopt_dim count);

/// Broadcasts the operands of an elementwise node to each other, in place. Of two sizes that the
/// model names differently, either may be 1 in a call. Other dynamic lengths must be equal.
void onnx_broadcast_together(onnx_node *n, MlirValue *values, int count);
