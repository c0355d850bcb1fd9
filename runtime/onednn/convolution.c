// A transposed or three-dimensional convolution as one of oneDNN's primitives.
//
// oneDNN keeps its own cache of primitives, so describing one at each call is cheap. The weights
// are brought to the primitive's layout at each call too, since that layout depends on the lengths.
#include "runtime/onednn/primitive.h"
#include "runtime/status.h"

#include <string.h>

int omp_get_max_threads(void);
void omp_set_num_threads(int count);

enum { INPUT, WEIGHTS, RESULT, OPERANDS };

/// Everything that a call creates. What is still NULL can be destroyed too.
typedef struct objects {
  dnnl_memory_desc_t layouts[OPERANDS], any_weights;
  dnnl_memory_t memories[OPERANDS], reordered;
  dnnl_primitive_desc_t description, reordering;
  dnnl_primitive_t convolution, reorder;
  dnnl_stream_t stream;
} objects;

#define DNNL_TRY(call)                                                                             \
  do {                                                                                             \
    dnnl_status_t status_ = (call);                                                                \
    if (status_ != dnnl_success)                                                                   \
      return status_;                                                                              \
  } while (0)

static dnnl_status_t describe_image(const qopt_general_conv_call *call, int64_t channels,
                                    const int64_t *lengths, dnnl_memory_desc_t *layout) {
  static const dnnl_format_tag_t channels_last[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  dnnl_dims_t dims = {call->images, channels};
  memcpy(dims + 2, lengths, call->rank * sizeof *lengths);
  return dnnl_memory_desc_create_with_tag(layout, (int)call->rank + 2, dims, dnnl_f32,
                                          channels_last[call->rank - 1]);
}

/// oneDNN counts the axes as [groups, O / groups, C / groups, ...], and leaves out a single group.
static dnnl_status_t describe_weights(const qopt_general_conv_call *call, objects *o) {
  dnnl_dims_t dims = {call->groups, call->filters / call->groups, call->channels / call->groups};
  dnnl_dims_t strides = {[2] = 1};
  int64_t span = dims[2];
  for (int64_t i = call->rank - 1; i >= 0; span *= call->sizes[i--]) {
    dims[i + 3] = call->sizes[i];
    strides[i + 3] = span;
  }
  strides[1] = span;
  strides[0] = span * dims[1];
  int first = call->groups == 1, rank = (int)call->rank + 3 - first;
  DNNL_TRY(dnnl_memory_desc_create_with_strides(&o->layouts[WEIGHTS], rank, dims + first, dnnl_f32,
                                                strides + first));
  return dnnl_memory_desc_create_with_tag(&o->any_weights, rank, dims + first, dnnl_f32,
                                          dnnl_format_tag_any);
}

static dnnl_status_t describe(const qopt_general_conv_call *call, objects *o) {
  DNNL_TRY(describe_image(call, call->channels, call->lengths, &o->layouts[INPUT]));
  DNNL_TRY(describe_image(call, call->filters, call->places, &o->layouts[RESULT]));
  DNNL_TRY(describe_weights(call, o));
  dnnl_dims_t gaps = {0};
  for (int i = 0; i < call->rank; i++)
    gaps[i] = call->dilations[i] - 1;
  return (call->is_transposed ? dnnl_deconvolution_forward_primitive_desc_create
                              : dnnl_convolution_forward_primitive_desc_create)(
      &o->description, qopt_dnnl_engine(), dnnl_forward_inference,
      call->is_transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct, o->layouts[INPUT],
      o->any_weights, NULL, o->layouts[RESULT], call->strides, gaps, call->before, call->after,
      NULL);
}

static dnnl_status_t convolve(const qopt_general_conv_call *call, objects *o) {
  dnnl_engine_t engine = qopt_dnnl_engine();
  DNNL_TRY(describe(call, o));
  DNNL_TRY(dnnl_primitive_create(&o->convolution, o->description));
  void *buffers[OPERANDS] = {(void *)call->input, (void *)call->weights, call->result};
  for (int i = 0; i < OPERANDS; i++)
    DNNL_TRY(dnnl_memory_create(&o->memories[i], o->layouts[i], engine, buffers[i]));
  const_dnnl_memory_desc_t wanted =
      dnnl_primitive_desc_query_md(o->description, dnnl_query_weights_md, 0);
  DNNL_TRY(dnnl_memory_create(&o->reordered, wanted, engine, DNNL_MEMORY_ALLOCATE));
  DNNL_TRY(dnnl_reorder_primitive_desc_create(&o->reordering, o->layouts[WEIGHTS], engine, wanted,
                                              engine, NULL));
  DNNL_TRY(dnnl_primitive_create(&o->reorder, o->reordering));
  DNNL_TRY(dnnl_stream_create(&o->stream, engine, dnnl_stream_default_flags));
  dnnl_exec_arg_t to_reorder[] = {{DNNL_ARG_FROM, o->memories[WEIGHTS]},
                                  {DNNL_ARG_TO, o->reordered}};
  dnnl_exec_arg_t operands[] = {{DNNL_ARG_SRC, o->memories[INPUT]},
                                {DNNL_ARG_WEIGHTS, o->reordered},
                                {DNNL_ARG_DST, o->memories[RESULT]}};
  DNNL_TRY(dnnl_primitive_execute(o->reorder, o->stream, 2, to_reorder));
  DNNL_TRY(dnnl_primitive_execute(o->convolution, o->stream, OPERANDS, operands));
  return dnnl_stream_wait(o->stream);
}

qopt_status qopt_dnnl_convolve(const qopt_general_conv_call *call) {
  int threads = omp_get_max_threads();
  omp_set_num_threads(qopt_get_threads());
  objects o = {0};
  dnnl_status_t status = convolve(call, &o);
  omp_set_num_threads(threads);
  dnnl_stream_destroy(o.stream);
  dnnl_primitive_destroy(o.reorder);
  dnnl_primitive_destroy(o.convolution);
  dnnl_primitive_desc_destroy(o.reordering);
  dnnl_primitive_desc_destroy(o.description);
  dnnl_memory_destroy(o.reordered);
  dnnl_memory_desc_destroy(o.any_weights);
  for (int i = 0; i < OPERANDS; i++) {
    dnnl_memory_destroy(o.memories[i]);
    dnnl_memory_desc_destroy(o.layouts[i]);
  }
  return qopt_dnnl_check(status, "run a convolution");
}
