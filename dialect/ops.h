// The ops that qopt compiles: its own, and the upstream ones that it uses for ordinary math.
#pragma once

#include "dialect/shape.h"

typedef enum qopt_op_class {
  QOPT_CLASS_OTHER,
  QOPT_CLASS_SOURCE,      ///< Has no operands.
  QOPT_CLASS_ELEMENTWISE, ///< Element i of the result comes from element i of each operand.
  QOPT_CLASS_VIEW,        ///< Rearranges elements without computing any.
  QOPT_CLASS_REDUCTION,
  QOPT_CLASS_QUANTIZER, ///< Stands for a formula of the classes above.
  QOPT_CLASS_LIBRARY,   ///< Runs as a kernel of the runtime.
} qopt_op_class;

/// The cost is roughly that of one vector, in instructions.
#define QOPT_OPS(OP)                                                                               \
  OP(FUNC, "func.func", OTHER, 0)                                                                  \
  OP(CALL, "func.call", OTHER, 0)                                                                  \
  OP(RETURN, "func.return", OTHER, 0)                                                              \
  OP(AUTOCAST_ENTER, "qopt.autocast_enter", OTHER, 0)                                              \
  OP(AUTOCAST_EXIT, "qopt.autocast_exit", OTHER, 0)                                                \
  OP(LAUNCH, "qopt.launch", OTHER, 0)                                                              \
  OP(CONSTANT, "arith.constant", SOURCE, 0)                                                        \
  OP(SPLAT, "qopt.splat", SOURCE, 0)                                                               \
  OP(IOTA, "qopt.iota", SOURCE, 1)                                                                 \
  OP(CAST, "qopt.cast", ELEMENTWISE, 2)                                                            \
  OP(BITCAST, "qopt.bitcast", ELEMENTWISE, 0)                                                      \
  OP(CLAMP, "qopt.clamp", ELEMENTWISE, 2)                                                          \
  OP(SELECT, "arith.select", ELEMENTWISE, 1)                                                       \
  OP(CMPF, "arith.cmpf", ELEMENTWISE, 1)                                                           \
  OP(CMPI, "arith.cmpi", ELEMENTWISE, 1)                                                           \
  OP(ADDF, "arith.addf", ELEMENTWISE, 1)                                                           \
  OP(SUBF, "arith.subf", ELEMENTWISE, 1)                                                           \
  OP(MULF, "arith.mulf", ELEMENTWISE, 1)                                                           \
  OP(DIVF, "arith.divf", ELEMENTWISE, 8)                                                           \
  OP(REMF, "arith.remf", ELEMENTWISE, 200)                                                         \
  OP(NEGF, "arith.negf", ELEMENTWISE, 1)                                                           \
  OP(MAXIMUMF, "arith.maximumf", ELEMENTWISE, 4)                                                   \
  OP(MINIMUMF, "arith.minimumf", ELEMENTWISE, 4)                                                   \
  OP(ADDI, "arith.addi", ELEMENTWISE, 1)                                                           \
  OP(SUBI, "arith.subi", ELEMENTWISE, 1)                                                           \
  OP(MULI, "arith.muli", ELEMENTWISE, 1)                                                           \
  OP(DIVSI, "arith.divsi", ELEMENTWISE, 100)                                                       \
  OP(REMSI, "arith.remsi", ELEMENTWISE, 100)                                                       \
  OP(ANDI, "arith.andi", ELEMENTWISE, 1)                                                           \
  OP(ORI, "arith.ori", ELEMENTWISE, 1)                                                             \
  OP(XORI, "arith.xori", ELEMENTWISE, 1)                                                           \
  OP(SHLI, "arith.shli", ELEMENTWISE, 1)                                                           \
  OP(SHRSI, "arith.shrsi", ELEMENTWISE, 1)                                                         \
  OP(MAXSI, "arith.maxsi", ELEMENTWISE, 1)                                                         \
  OP(MINSI, "arith.minsi", ELEMENTWISE, 1)                                                         \
  OP(ABSI, "math.absi", ELEMENTWISE, 1)                                                            \
  OP(ABSF, "math.absf", ELEMENTWISE, 1)                                                            \
  OP(COPYSIGN, "math.copysign", ELEMENTWISE, 1)                                                    \
  OP(FLOOR, "math.floor", ELEMENTWISE, 1)                                                          \
  OP(CEIL, "math.ceil", ELEMENTWISE, 1)                                                            \
  OP(TRUNC, "math.trunc", ELEMENTWISE, 1)                                                          \
  OP(ROUNDEVEN, "math.roundeven", ELEMENTWISE, 1)                                                  \
  OP(SQRT, "math.sqrt", ELEMENTWISE, 12)                                                           \
  OP(RSQRT, "math.rsqrt", ELEMENTWISE, 20)                                                         \
  OP(EXP, "math.exp", ELEMENTWISE, 20)                                                             \
  OP(EXP2, "math.exp2", ELEMENTWISE, 20)                                                           \
  OP(EXPM1, "math.expm1", ELEMENTWISE, 200)                                                        \
  OP(LOG, "math.log", ELEMENTWISE, 60)                                                             \
  OP(LOG2, "math.log2", ELEMENTWISE, 60)                                                           \
  OP(LOG1P, "math.log1p", ELEMENTWISE, 200)                                                        \
  OP(TANH, "math.tanh", ELEMENTWISE, 40)                                                           \
  OP(ERF, "math.erf", ELEMENTWISE, 40)                                                             \
  OP(SIN, "math.sin", ELEMENTWISE, 200)                                                            \
  OP(COS, "math.cos", ELEMENTWISE, 200)                                                            \
  OP(POWF, "math.powf", ELEMENTWISE, 200)                                                          \
  OP(RESHAPE, "qopt.reshape", VIEW, 0)                                                             \
  OP(BROADCAST, "qopt.broadcast", VIEW, 0)                                                         \
  OP(TRANSPOSE, "qopt.transpose", VIEW, 0)                                                         \
  OP(SLICE, "qopt.slice", VIEW, 0)                                                                 \
  OP(STRIDED, "qopt.strided", VIEW, 0)                                                             \
  OP(CONCAT, "tensor.concat", VIEW, 2)                                                             \
  OP(GATHER, "qopt.gather", VIEW, 4)                                                               \
  OP(REDUCE, "qopt.reduce", REDUCTION, 1)                                                          \
  OP(SCALE, "qopt.scale", QUANTIZER, 0)                                                            \
  OP(QUANTIZE, "qopt.quantize", QUANTIZER, 0)                                                      \
  OP(DEQUANTIZE, "qopt.dequantize", QUANTIZER, 0)                                                  \
  OP(REQUANTIZE, "qopt.requantize", QUANTIZER, 0)                                                  \
  OP(POOL, "qopt.pool", QUANTIZER, 0)                                                              \
  QOPT_RUNTIME_OPS(OP)

/// The ops that a kernel of the runtime serves. runtime_op.h has their hooks.
#define QOPT_RUNTIME_OPS(OP)                                                                       \
  OP(MATMUL, "qopt.matmul", LIBRARY, 0)                                                            \
  OP(LINEAR, "qopt.linear", LIBRARY, 0)                                                            \
  OP(CONV, "qopt.conv", LIBRARY, 0)                                                                \
  OP(GENERAL_CONV, "qopt.general_conv", LIBRARY, 0)                                                \
  OP(EXPERTS, "qopt.experts", LIBRARY, 0)                                                          \
  OP(ATTENTION, "qopt.attention", LIBRARY, 0)                                                      \
  OP(SCATTER, "qopt.scatter", LIBRARY, 0)                                                          \
  OP(SCATTER_REDUCE, "qopt.scatter_reduce", LIBRARY, 0)                                            \
  OP(ARGSORT, "qopt.argsort", LIBRARY, 0)                                                          \
  OP(CUMSUM, "qopt.cumsum", LIBRARY, 0)                                                            \
  OP(EMBEDDING_BAG, "qopt.embedding_bag", LIBRARY, 0)

typedef enum qopt_op_kind {
  QOPT_OP_UNKNOWN,
#define QOPT_OP_ENUM(kind, name, class, cost) QOPT_OP_##kind,
  QOPT_OPS(QOPT_OP_ENUM)
#undef QOPT_OP_ENUM
      QOPT_OP_COUNT
} qopt_op_kind;

typedef struct qopt_op_info {
  const char *name;
  qopt_op_class op_class;
  int cost;
} qopt_op_info;

const qopt_op_info *qopt_op_describe(qopt_op_kind kind);

/// QOPT_OP_UNKNOWN for a null op, and for an upstream op on types that qopt does not handle.
qopt_op_kind qopt_kind(MlirOperation op);
/// By the name alone.
qopt_op_kind qopt_kind_named(const char *name);
/// A bitcast between widths is not elementwise: its class is QOPT_CLASS_OTHER.
qopt_op_class qopt_class(MlirOperation op);

/// Visits a module's functions that have a body.
#define QOPT_EACH_FUNCTION(function, module)                                                       \
  QOPT_EACH_OP(function, qopt_body(module))                                                        \
    if (qopt_kind(function) == QOPT_OP_FUNC && qopt_present(qopt_body(function)))

/// Whether it is a linear, a conv or experts: it reads two operands as codes, and makes its result
/// in tiles.
static inline bool qopt_is_product(MlirOperation op) {
  return qopt_kind(op) == QOPT_OP_LINEAR || qopt_kind(op) == QOPT_OP_CONV ||
         qopt_kind(op) == QOPT_OP_EXPERTS;
}

/// The op that defines `value` if it is of that kind, otherwise null.
MlirOperation qopt_produced_by(MlirValue value, qopt_op_kind kind);
MlirValue qopt_skip_reshapes(MlirValue value);

/// Whether the numerics contract lets the op's result differ from the reference in its last bits.
bool qopt_is_inexact(MlirOperation op);

// ---- Attributes of particular ops ----

/// The values of arith's predicate attributes.
typedef enum qopt_predicate {
  QOPT_CMPF_EQ = 1,
  QOPT_CMPF_GT = 2,
  QOPT_CMPF_GE = 3,
  QOPT_CMPF_LT = 4,
  QOPT_CMPF_LE = 5,
  QOPT_CMPF_NE = 13, ///< True for NaN, unlike the five above.
  QOPT_CMPF_UNORDERED = 14,
  QOPT_CMPI_EQ = 0,
  QOPT_CMPI_NE = 1,
  QOPT_CMPI_LT = 2,
  QOPT_CMPI_LE = 3,
  QOPT_CMPI_GT = 4,
  QOPT_CMPI_GE = 5,
  QOPT_CMPI_UNSIGNED_LT = 6,
  QOPT_CMPI_UNSIGNED_LE = 7,
  QOPT_CMPI_UNSIGNED_GT = 8,
  QOPT_CMPI_UNSIGNED_GE = 9,
} qopt_predicate;

typedef enum qopt_reduce_kind {
  QOPT_SUM,
  QOPT_MAX,
  QOPT_MIN,
  QOPT_ABSMAX,
  QOPT_REDUCE_UNKNOWN
} qopt_reduce_kind;

const char *qopt_reduce_kind_name(qopt_reduce_kind kind);
qopt_reduce_kind qopt_reduce_kind_named(const char *name);
qopt_reduce_kind qopt_reduce_kind_of(MlirOperation reduce);

/// Of a broadcast or reduce. The rank is -1 if the attribute is malformed.
qopt_block qopt_block_of(MlirOperation op);

typedef struct qopt_permutation {
  int rank; ///< -1 if the attribute is malformed.
  int64_t from[QOPT_MAX_RANK];
} qopt_permutation;

qopt_permutation qopt_permutation_of(MlirOperation transpose);
/// Exchanges two axes and leaves the others.
qopt_permutation qopt_swap_axes(int rank, int a, int b);
qopt_permutation qopt_invert_permutation(qopt_permutation permutation);

/// Of an iota, slice, gather, scatter, argsort, cumsum or concat.
int qopt_axis_of(MlirOperation op);
