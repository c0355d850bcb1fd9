#include "api/borrowed.h"

#include "import/source.h"
#include "runtime/memory.h"
#include "runtime/module/tensor.h"

#include <stdlib.h>
#include <string.h>

/// The addresses of the bound constants that are to be copied, as an stb_ds array.
static qopt_span *constants_to_copy(const qopt_program *program) {
  qopt_span *spans = NULL;
  for (ptrdiff_t i = 0; program->copies_constants && i < arrlen(program->constants); i++)
    arrput(spans, qopt_tensor_span(&program->constants[i].tensor));
  return spans;
}

/// If `*data` lies in one of the spans, points it at a copy that the context owns.
static qopt_status copy_out_of(qopt_context *context, const qopt_span *spans, const void **data,
                               size_t bytes) {
  qopt_span wanted = {(uintptr_t)*data, (uintptr_t)*data + bytes};
  for (ptrdiff_t i = 0; i < arrlen(spans); i++) {
    if (!qopt_spans_overlap(spans[i], wanted))
      continue;
    void *copy = qopt_context_own(context, qopt_allocate(bytes), free);
    if (!copy)
      return QOPT_OUT_OF_MEMORY;
    *data = memcpy(copy, *data, bytes);
    break;
  }
  return QOPT_OK;
}

qopt_status qopt_detach_weights(qopt_program *program) {
  qopt_context *context = program->context;
  qopt_span *spans = constants_to_copy(program);
  qopt_source **sources = context->references == 1 ? qopt_list_sources(context) : NULL;
  for (ptrdiff_t i = 0; i < arrlen(sources); i++) {
    uintptr_t begin = (uintptr_t)sources[i]->data;
    arrput(spans, ((qopt_span){begin, begin + sources[i]->size}));
  }
  qopt_status status = QOPT_OK;
  qopt_weight *weights = program->lowered.weights;
  for (ptrdiff_t i = 0; status == QOPT_OK && i < arrlen(weights); i++)
    status = copy_out_of(context, spans, &weights[i].data, weights[i].bytes);
  for (ptrdiff_t i = 0; status == QOPT_OK && i < arrlen(sources); i++)
    qopt_source_release(sources[i]);
  program->copies_constants &= status != QOPT_OK; // The host may now reuse those addresses.
  arrfree(sources);
  arrfree(spans);
  return status;
}

qopt_status qopt_detach_constants(qopt_program *program) {
  qopt_context *context = program->context;
  qopt_span *spans = constants_to_copy(program);
  qopt_status status = QOPT_OK;
  for (ptrdiff_t i = 0; spans && status == QOPT_OK && i < hmlen(context->blobs); i++) {
    MlirType type = mlirAttributeGetType((MlirAttribute){context->blobs[i].key});
    size_t bytes =
        qopt_format_bytes(qopt_type_format(type), qopt_shape_count(qopt_type_shape(type)));
    status = copy_out_of(context, spans, &context->blobs[i].value, bytes);
  }
  program->copies_constants &= status != QOPT_OK;
  arrfree(spans);
  return status;
}
