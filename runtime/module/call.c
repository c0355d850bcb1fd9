// Calling an entry: checking tensors against its interface, and binding its dynamic sizes.
#include "runtime/exec/team.h"
#include "runtime/format.h"
#include "runtime/gpu/launch.h"
#include "runtime/memory.h"
#include "runtime/module/autocast.h"
#include "runtime/module/module.h"
#include "runtime/module/slow_paths.h"
#include "runtime/module/tensor.h"
#include "runtime/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/// Walks an entry's tensors in order, computing the shape of each.
typedef struct shape_reader {
  const int64_t *code;
  int64_t sizes[QOPT_MAX_SIZES];
} shape_reader;

static int64_t next_dynamic_axis(shape_reader *reader) {
  int64_t stack[QOPT_SHAPE_STACK] = {0};
  for (int top = 0;;) {
    int64_t step = *reader->code++, operand = *reader->code++;
    if (step == QOPT_STEP_END)
      return stack[top];
    if (step == QOPT_STEP_FLOOR_DIVIDE) {
      stack[top] = stack[top] / operand - (stack[top] % operand < 0);
    } else if (step == QOPT_STEP_CONSTANT || step == QOPT_STEP_SIZE) {
      stack[++top] = step == QOPT_STEP_SIZE ? reader->sizes[operand] : operand;
    } else if (top > 0) {
      uint64_t right = stack[top--], left = stack[top];
      stack[top] = (int64_t)(step == QOPT_STEP_ADD ? left + right : left * right);
    }
  }
}

static void next_shape(shape_reader *reader, const qopt_tensor_spec *spec, int64_t *shape) {
  for (int axis = 0; axis < spec->rank; axis++)
    shape[axis] = spec->shape[axis] < 0 ? next_dynamic_axis(reader) : spec->shape[axis];
}

typedef struct shape_text {
  char text[32 * QOPT_MAX_RANK];
} shape_text;

static shape_text describe_shape(const int64_t *shape, int rank) {
  shape_text out = {"["};
  char *end = out.text + 1;
  for (int axis = 0; axis < rank && axis < QOPT_MAX_RANK; axis++) {
    const char *comma = axis ? ", " : "";
    end += shape[axis] < 0 ? sprintf(end, "%s?", comma)
                           : sprintf(end, "%s%" PRId64, comma, shape[axis]);
  }
  sprintf(end, "%s]", rank > QOPT_MAX_RANK ? ", ..." : "");
  return out;
}

static qopt_status in_tensor(const qopt_entry *entry, int64_t index, qopt_status status) {
  if (status == QOPT_OK)
    return QOPT_OK;
  bool is_input = index < entry->num_inputs;
  return qopt_fail(status, "%s: %s %" PRId64 " ('%s') %s", entry->name,
                   is_input ? "input" : "output", is_input ? index : index - entry->num_inputs,
                   entry->tensors[index].name, qopt_last_error());
}

/// A negative length in `shape` matches any.
static qopt_status check_tensor(const qopt_tensor_spec *spec, const int64_t *shape,
                                const DLTensor *tensor) {
  qopt_format format = qopt_format_from_dlpack(tensor->dtype);
  if (format != spec->format)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "has dtype %s, expected %s",
                     format ? qopt_format_name(format) : "unknown to qopt",
                     qopt_format_name(spec->format));
  bool matches = tensor->ndim == spec->rank;
  for (int axis = 0; matches && axis < spec->rank; axis++)
    matches = tensor->shape[axis] >= 0 && (shape[axis] < 0 || shape[axis] == tensor->shape[axis]);
  if (!matches)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "has shape %s, expected %s",
                     describe_shape(tensor->shape, tensor->ndim).text,
                     describe_shape(shape, spec->rank).text);
  if (!tensor->data && qopt_tensor_count(tensor) > 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "has no data");
  return QOPT_OK;
}

/// Leaves `reader` at the first output.
static qopt_status bind_inputs(const qopt_entry *entry, const DLTensor *inputs, int count,
                               shape_reader *reader) {
  if (count != entry->num_inputs)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: takes %" PRId64 " input%s, but got %d",
                     entry->name, entry->num_inputs, entry->num_inputs == 1 ? "" : "s", count);
  if (entry->is_strided)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: was compiled for strided inputs; call it unchecked",
                     entry->name);
  for (int i = 0; i < count; i++)
    QOPT_TRY(
        in_tensor(entry, i, check_tensor(&entry->tensors[i], entry->tensors[i].shape, &inputs[i])));

  reader->code = entry->shape_code;
  for (int64_t i = 0; i < entry->num_sizes; i++) {
    const qopt_size_spec *size = &entry->sizes[i];
    if (size->input < 0)
      return qopt_fail(QOPT_UNSUPPORTED, "%s: no input's shape gives the size '%s'", entry->name,
                       size->name);
    int64_t length = inputs[size->input].shape[size->axis];
    reader->sizes[i] = length > size->offset ? (length - size->offset) / size->factor : 0;
  }
  for (int i = 0; i < count; i++) {
    int64_t shape[QOPT_MAX_RANK];
    next_shape(reader, &entry->tensors[i], shape);
    QOPT_TRY(in_tensor(entry, i, check_tensor(&entry->tensors[i], shape, &inputs[i])));
  }
  return QOPT_OK;
}

static qopt_status next_valid_shape(const qopt_entry *entry, int64_t index, shape_reader *reader,
                                    int64_t *shape) {
  next_shape(reader, &entry->tensors[index], shape);
  for (int axis = 0; axis < entry->tensors[index].rank; axis++)
    if (shape[axis] < 0)
      return in_tensor(entry, index,
                       qopt_fail(QOPT_INVALID_ARGUMENT,
                                 "would have a negative length on axis %d: "
                                 "an input is too small",
                                 axis));
  return QOPT_OK;
}

qopt_status qopt_entry_output_shapes(const qopt_entry *entry, const DLTensor *inputs,
                                     int num_inputs, int64_t (*shapes)[QOPT_MAX_RANK]) {
  shape_reader reader;
  QOPT_TRY(bind_inputs(entry, inputs, num_inputs, &reader));
  for (int64_t i = 0; i < entry->num_outputs; i++)
    QOPT_TRY(next_valid_shape(entry, num_inputs + i, &reader, shapes[i]));
  return QOPT_OK;
}

qopt_status qopt_entry_check_inputs(const qopt_entry *entry, const DLTensor *inputs,
                                    int num_inputs) {
  shape_reader reader;
  QOPT_TRY(bind_inputs(entry, inputs, num_inputs, &reader));
  return entry->num_sizes > 0 ? entry->run(entry, NULL, reader.sizes) : QOPT_OK;
}

qopt_status qopt_entry_input_shapes(const qopt_entry *entry, const int64_t *sizes,
                                    int64_t (*shapes)[QOPT_MAX_RANK]) {
  shape_reader reader = {.code = entry->shape_code};
  for (int64_t i = 0; i < entry->num_sizes; i++)
    reader.sizes[i] = sizes[i];
  for (int64_t i = 0; i < entry->num_inputs; i++)
    QOPT_TRY(next_valid_shape(entry, i, &reader, shapes[i]));
  return QOPT_OK;
}

static bool is_usable_in_place(const DLTensor *tensor) {
  size_t element = qopt_format_bytes(qopt_format_from_dlpack(tensor->dtype), 1);
  return qopt_tensor_is_dense(tensor) && (uintptr_t)qopt_tensor_data(tensor) % element == 0;
}

/// One tensor of a call.
typedef struct argument {
  const DLTensor *tensor;
  qopt_span span;
  bool is_written;
  bool is_overwritten; ///< An input that an output lies over, which is read from a copy.
} argument;

/// Compiled code takes its buffers to be apart. An update that another tensor could see has no one
/// right result, since the graph does not say whether that tensor is read before it or after.
static qopt_status check_overlaps(const qopt_entry *entry, argument *arguments, int count) {
  for (int i = 0; i < count; i++) {
    for (int other = 0; arguments[i].is_written && other < count; other++) {
      if (!qopt_spans_overlap(arguments[i].span, arguments[other].span) || other == i)
        continue;
      if (i < entry->num_inputs || arguments[other].is_written)
        return in_tensor(entry, i,
                         qopt_fail(QOPT_INVALID_ARGUMENT,
                                   "is written, but shares memory with '%s'; pass a copy",
                                   entry->tensors[other].name));
      arguments[other].is_overwritten = true;
    }
  }
  return QOPT_OK;
}

/// Points `*buffer` at the tensor's elements, or at a dense copy of them that the caller frees.
static qopt_status find_buffer(const argument *given, void **buffer) {
  const DLTensor *tensor = given->tensor;
  if (tensor->device.device_type != kDLCPU)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "is not in CPU memory");
  if (is_usable_in_place(tensor) && !given->is_overwritten) {
    *buffer = qopt_tensor_data(tensor);
    return QOPT_OK;
  }
  if (given->is_written)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "is written, so it must be contiguous and aligned");
  *buffer = qopt_allocate(
      qopt_format_bytes(qopt_format_from_dlpack(tensor->dtype), qopt_tensor_count(tensor)));
  if (!*buffer)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "needs a copy: %s", qopt_last_error());
  qopt_tensor_gather(tensor, *buffer);
  return QOPT_OK;
}

/// A GPU's tensors are used where they are, since a copy would need memory.
static qopt_status find_gpu_buffer(const argument *given, int device, void **buffer) {
  DLDevice place = given->tensor->device;
  *buffer = qopt_tensor_data(given->tensor);
  if (place.device_type != kDLCUDA && place.device_type != kDLCUDAManaged)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "is not in GPU memory, but the call is on GPU %d",
                     device);
  if (place.device_id != device)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "is on GPU %d, but the call is on GPU %d",
                     place.device_id, device);
  if (!qopt_tensor_is_dense(given->tensor) || (uintptr_t)*buffer % QOPT_GPU_ALIGNMENT != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "must be contiguous and start at a multiple of %d bytes", QOPT_GPU_ALIGNMENT);
  if (given->is_overwritten)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "shares memory with an output; pass a copy");
  return QOPT_OK;
}

/// `queue` is NULL for tensors in CPU memory.
static qopt_status call(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                        const DLTensor *outputs, int num_outputs, const qopt_gpu_queue *queue) {
  shape_reader reader;
  QOPT_TRY(bind_inputs(entry, inputs, num_inputs, &reader));
  if (num_outputs != entry->num_outputs)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: gives %" PRId64 " output%s, but got room for %d",
                     entry->name, entry->num_outputs, entry->num_outputs == 1 ? "" : "s",
                     num_outputs);
  int count = num_inputs + num_outputs;
  for (int i = num_inputs; i < count; i++) {
    int64_t shape[QOPT_MAX_RANK];
    QOPT_TRY(next_valid_shape(entry, i, &reader, shape));
    QOPT_TRY(
        in_tensor(entry, i, check_tensor(&entry->tensors[i], shape, &outputs[i - num_inputs])));
  }

  enum { FEW = 64 };
  void *few_buffers[FEW];
  argument few_arguments[FEW];
  void **buffers =
      count <= FEW ? few_buffers : qopt_allocate(count * (sizeof(void *) + sizeof(argument)));
  if (!buffers)
    return QOPT_OUT_OF_MEMORY;
  argument *arguments = count <= FEW ? few_arguments : (argument *)(buffers + count);
  for (int i = 0; i < count; i++) {
    const DLTensor *tensor = i < num_inputs ? &inputs[i] : &outputs[i - num_inputs];
    arguments[i] = (argument){tensor, qopt_tensor_span(tensor),
                              i >= num_inputs || entry->tensors[i].is_updated};
    buffers[i] = NULL;
  }
  qopt_status status = check_overlaps(entry, arguments, count);
  for (int i = 0; i < count && status == QOPT_OK; i++)
    status = in_tensor(entry, i,
                       queue ? find_gpu_buffer(&arguments[i], queue->device, &buffers[i])
                             : find_buffer(&arguments[i], &buffers[i]));
  if (status == QOPT_OK && queue)
    status = qopt_entry_launch_unchecked(entry, buffers, reader.sizes, queue);
  else if (status == QOPT_OK && qopt_module_gpu_code(entry->module))
    status = qopt_gpu_call_on_copies(entry, inputs, outputs, buffers, reader.sizes);
  else if (status == QOPT_OK)
    status = qopt_entry_call_unchecked(entry, buffers, reader.sizes);

  for (int i = 0; i < num_inputs && i < count; i++)
    if (buffers[i] != qopt_tensor_data(&inputs[i]))
      free(buffers[i]);
  if (buffers != few_buffers)
    free(buffers);
  return status;
}

qopt_status qopt_entry_call(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                            const DLTensor *outputs, int num_outputs) {
  return call(entry, inputs, num_inputs, outputs, num_outputs, NULL);
}

qopt_status qopt_entry_call_unchecked(const qopt_entry *entry, void *const *buffers,
                                      const int64_t *sizes) {
  if (qopt_module_gpu_code(entry->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "%s: was compiled for a GPU; use qopt_entry_launch_unchecked", entry->name);
  const qopt_module *outer = qopt_set_running_module(entry->module);
  qopt_team_begin_call();
  qopt_status status = qopt_run_under_autocast(entry, buffers, sizes);
  qopt_team_end_call();
  qopt_release_large_workspaces();
  qopt_set_running_module(outer);
  return status;
}

qopt_status qopt_entry_launch(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                              const DLTensor *outputs, int num_outputs,
                              const qopt_gpu_queue *queue) {
  QOPT_TRY(qopt_expect_gpu_entry(entry));
  return call(entry, inputs, num_inputs, outputs, num_outputs, queue);
}

qopt_status qopt_entry_workspace_bytes(const qopt_entry *entry, const DLTensor *inputs,
                                       int num_inputs, size_t *bytes) {
  shape_reader reader;
  QOPT_TRY(bind_inputs(entry, inputs, num_inputs, &reader));
  return qopt_entry_workspace_bytes_unchecked(entry, reader.sizes, bytes);
}
