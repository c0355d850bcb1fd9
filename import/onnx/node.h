// One node of an ONNX graph, as the function that converts it sees it.
//
// A converter that meets something it cannot handle, here or in any helper, does not return:
// onnx_refuse and onnx_reject jump back to the loop over the nodes. So converters read like the
// formulas that they write, and must own no memory but onnx_scratch's.
#pragma once

#include "dialect/builder.h"
#include "dialect/equations.h"
#include "import/onnx.h"
#include "import/onnx/formats.h"
#include "import/source.h"

#include <onnx.pb-c.h>
#include <setjmp.h>

typedef struct onnx_value {
  MlirValue tensor;                     ///< Null if unread, or if its node could not be converted.
  const Onnx__TensorProto *initializer; ///< May be NULL.
  bool has_two_bits;                    ///< It is held in 4.
  const DLTensor *bound;                ///< The host's elements for an input. May be NULL.
} onnx_value;

/// A place where a length depends on whether `difference` is negative. See lengths.h.
typedef struct onnx_case {
  qopt_dim difference;
  qopt_dim step; ///< 1 where it is not negative and 0 elsewhere, or the reverse if `is_complement`.
  bool is_complement;
  bool is_taken_as_negative; ///< Once the case has been given up.
} onnx_case;

/// The length that two sizes broadcast to.
typedef struct onnx_joint {
  qopt_dim length, parts[2];
} onnx_joint;

/// What lasts for the whole import.
typedef struct onnx_model {
  qopt_context *context;
  const char *name;
  qopt_onnx_options options;
  int64_t opset;
  qopt_equations equations;
  onnx_case *given_up; ///< stb_ds array. The next three are too, but last for one attempt.
  onnx_case *cases;
  onnx_joint *joints;
  qopt_dim *named_sizes; ///< Those that have a name in the model.
  struct {
    const char *key;
    onnx_value value;
  } *values; ///< stb_ds string map.
  struct {
    const char *key;
    const qopt_source *value;
  } *files; ///< stb_ds string map of the external data that has been read.
  struct {
    const char *key;
    bool value;
  } *read; ///< stb_ds string set of the values that a node reads, or the model returns.
} onnx_model;

typedef struct onnx_node {
  qopt_builder *b;
  onnx_model *model;
  const Onnx__NodeProto *proto;
  int variant; ///< From the operator's table entry.

  void **scratch; ///< stb_ds array.
  jmp_buf escape;
  qopt_status status;
  qopt_label reason;
} onnx_node;

/// Records why the node cannot be converted, and jumps back to the loop over the nodes.
_Noreturn void onnx_abandon(onnx_node *n, qopt_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/// Gives up on a valid node that qopt cannot express.
#define onnx_refuse(n, ...) onnx_abandon(n, QOPT_UNSUPPORTED, __VA_ARGS__)
/// Gives up on a node that breaks ONNX's rules.
#define onnx_reject(n, ...) onnx_abandon(n, QOPT_INVALID_ARGUMENT, __VA_ARGS__)
/// Zeroed memory that lasts until the node is done.
void *onnx_scratch(onnx_node *n, size_t count, size_t size);

// ---- Inputs and outputs ----

bool onnx_has_input(const onnx_node *n, int index);
bool onnx_has_output(const onnx_node *n, int index);
/// Whether another node reads that output, or the model returns it.
bool onnx_is_read(const onnx_node *n, int index);
/// Refuses a node with more inputs than `count`, or with an attribute that is not among the words
/// of `attributes`. ONNX Runtime adds both to its own operators without changing their version.
void onnx_expect_only(onnx_node *n, int count, const char *attributes);
const onnx_value *onnx_named_value(onnx_node *n, const char *name);
MlirValue onnx_input(onnx_node *n, int index);
/// Null if it is left out.
MlirValue onnx_optional(onnx_node *n, int index);
/// An input of f16, bf16, f32 or f64, widened to f32 at least.
MlirValue onnx_wide_input(onnx_node *n, int index);
/// To the first input's format.
MlirValue onnx_narrow(onnx_node *n, MlirValue x);
/// Does nothing if the output is left out.
void onnx_set_output(onnx_node *n, int index, MlirValue value, bool has_two_bits);

// ---- Attributes ----

/// `words` are separated by single spaces.
bool onnx_has_word(const char *words, const char *word);
/// NULL if it is absent.
const Onnx__AttributeProto *onnx_attribute(const onnx_node *n, const char *name);
int64_t onnx_int(onnx_node *n, const char *name, int64_t fallback);
double onnx_real(onnx_node *n, const char *name, double fallback);
qopt_label onnx_string(onnx_node *n, const char *name, const char *fallback);

typedef struct onnx_list {
  int count;
  qopt_dim *at; ///< In scratch memory. Numbers too large for a length are cut to ONNX_HUGE.
} onnx_list;

#define ONNX_HUGE (INT64_C(1) << 56)
static inline qopt_dim onnx_as_length(int64_t number) {
  return number > ONNX_HUGE ? ONNX_HUGE : number < -ONNX_HUGE ? -ONNX_HUGE : number;
}

/// Integers that older opsets give as an attribute, and newer ones as an input whose elements must
/// follow from constants and shapes. Either may be NULL or -1. Empty if there are none.
onnx_list onnx_integers(onnx_node *n, const char *attribute, int input);

// ---- Types and shapes ----

qopt_format onnx_format(onnx_node *n, int64_t data_type);
static inline bool onnx_has_two_bits(int64_t data_type) {
  return data_type == ONNX_UINT2 || data_type == ONNX_INT2;
}

/// Checks an axis and counts it from the front.
int onnx_axis(onnx_node *n, int64_t axis, int rank);
/// A bit for each of the axes.
unsigned onnx_axis_set(onnx_node *n, onnx_list axes, int rank);
/// Checks the rank and the lengths.
qopt_shape onnx_shape(onnx_node *n, onnx_list lengths);
void onnx_append_axis(onnx_node *n, qopt_shape *shape, qopt_dim length);

/// Gives up unless the two are equal, or can be required to be on every call.
void onnx_equate(onnx_node *n, qopt_dim a, qopt_dim b);
MlirValue onnx_reshape(onnx_node *n, MlirValue x, qopt_shape shape);
qopt_shape onnx_joint_shape(onnx_node *n, qopt_shape a, qopt_shape b);
MlirValue onnx_broadcast(onnx_node *n, MlirValue x, qopt_shape shape);
/// Broadcasts the operands to each other. They must have one format.
MlirValue onnx_binary(onnx_node *n, qopt_op_kind kind, MlirValue x, MlirValue y);

// ---- Constants ----

MlirValue onnx_read_bound(onnx_node *n, const char *name, const DLTensor *tensor);
MlirValue onnx_read_tensor(onnx_node *n, const Onnx__TensorProto *tensor);
/// The `bytes` of a tensor whose data is in another file. They last as long as the context.
const void *onnx_external_data(onnx_node *n, const Onnx__TensorProto *tensor, size_t bytes);
/// An element of an integer tensor, if constants and shapes decide it; else QOPT_DIM_INVALID.
qopt_dim onnx_known_element(onnx_node *n, MlirValue x, int64_t index);
/// The same for an element of any tensor that constants alone decide.
bool onnx_known_real(onnx_node *n, MlirValue x, int64_t index, double *number);
/// A float that is a whole constant or was cast from a length; else QOPT_DIM_INVALID.
qopt_dim onnx_known_whole_number(onnx_node *n, MlirValue x);
