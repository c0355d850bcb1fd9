#include "api/borrowed.h"

#include "dialect/constant.h"
#include "import/source.h"
#include "runtime/memory.h"
#include "runtime/module/tensor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/// The addresses of the bound constants that are to be copied, as an stb_ds array.
static qopt_span *constants_to_copy(const qopt_program *program) {
  qopt_span *spans = NULL;
  for (ptrdiff_t i = 0; program->copies_constants && i < arrlen(program->constants); i++)
    arrput(spans, qopt_tensor_span(&program->constants[i].tensor));
  return spans;
}

static bool overlaps_any(const qopt_span *spans, qopt_span span) {
  for (ptrdiff_t i = 0; i < arrlen(spans); i++)
    if (qopt_spans_overlap(spans[i], span))
      return true;
  return false;
}

static qopt_span span_of(const void *data, size_t bytes) {
  return (qopt_span){(uintptr_t)data, (uintptr_t)data + (data ? bytes : 0)};
}

static qopt_span span_of_part(const qopt_weight_part *part) {
  return span_of(part->data, qopt_part_bytes(part));
}

/// Whether the weight is still to be made, or is a constant that is read where it lies.
static bool reads_parts(const qopt_weight *weight) {
  return !weight->data || weight->is_borrowed;
}

static bool is_still_needed(const qopt_weight *weights, qopt_span span) {
  for (ptrdiff_t i = 0; i < arrlen(weights); i++)
    for (int k = 0; reads_parts(&weights[i]) && k < QOPT_WEIGHT_PARTS; k++)
      if (qopt_spans_overlap(span_of_part(&weights[i].parts[k]), span))
        return true;
  return false;
}

/// Gives a large constant's memory back as soon as its last weight is made, so that a model is
/// never held twice. `files` are the spans of the files that have been read.
static void release_early(qopt_program *program, const qopt_span *files,
                          const qopt_weight_part *part) {
  enum { LARGE = 256 << 10, PAGE = 64 << 10 }; // Any system's page size divides PAGE.
  qopt_span span = span_of_part(part);
  if (span.end - span.begin < LARGE || is_still_needed(program->lowered.weights, span))
    return;
  if (program->pages_out_constants && hmgeti(program->context->adopted, part->value.ptr) < 0)
    qopt_page_out(part->data, span.end - span.begin);
  qopt_constant_discard(program->context, part->value);
  uintptr_t first = (span.begin + PAGE - 1) / PAGE * PAGE;
  if (overlaps_any(files, span))
    madvise((void *)first, span.end / PAGE * PAGE - first, MADV_DONTNEED);
}

/// Frees the constants that the passes computed. In a host's MLIR context other modules may hold
/// some, so there it frees only those that the weights were made from.
static void discard_computed(qopt_context *context, const qopt_weight *weights) {
  for (ptrdiff_t i = 0; i < arrlen(weights); i++)
    for (int k = 0; k < QOPT_WEIGHT_PARTS; k++)
      qopt_constant_discard(context, weights[i].parts[k].value);
  while (context->owns_mlir && hmlen(context->adopted) > 0)
    qopt_constant_discard(context, (MlirAttribute){context->adopted[0].key});
}

qopt_status qopt_make_weights(qopt_program *program) {
  qopt_context *context = program->context;
  bool is_sole_reader = context->references == 1;
  qopt_span *bound = constants_to_copy(program), *files = NULL;
  qopt_source **sources = is_sole_reader ? qopt_list_sources(context) : NULL;
  for (ptrdiff_t i = 0; i < arrlen(sources); i++)
    arrput(files, span_of(sources[i]->data, sources[i]->size));

  // The passes have read those that they merged.
  for (ptrdiff_t i = 0; program->pages_out_constants && i < arrlen(program->constants); i++) {
    qopt_span span = qopt_tensor_span(&program->constants[i].tensor);
    qopt_page_out((const void *)span.begin, span.end - span.begin);
  }

  qopt_progress_begin(&program->progress, "packing weights");
  qopt_status status = QOPT_OK;
  qopt_weight *weights = program->lowered.weights;
  for (ptrdiff_t i = 0; status == QOPT_OK && i < arrlen(weights); i++) {
    if (!reads_parts(&weights[i]))
      continue;
    const qopt_weight_part *parts = weights[i].parts;
    bool is_computed = is_sole_reader && hmgeti(context->adopted, parts->value.ptr) >= 0;
    status = qopt_make_weight(context, &weights[i],
                              !is_computed && !overlaps_any(bound, span_of_part(parts)) &&
                                  !overlaps_any(files, span_of_part(parts)));
    for (int k = 0; status == QOPT_OK && k < QOPT_WEIGHT_PARTS; k++)
      release_early(program, files, &parts[k]);
  }
  qopt_progress_end(&program->progress);
  if (status == QOPT_OK && is_sole_reader)
    discard_computed(context, weights);
  for (ptrdiff_t i = 0; status == QOPT_OK && i < arrlen(sources); i++)
    qopt_source_release(sources[i]);
  program->copies_constants &= status != QOPT_OK; // The host may now reuse those addresses.
  arrfree(sources);
  arrfree(files);
  arrfree(bound);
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
    if (!overlaps_any(spans, span_of(context->blobs[i].value, bytes)))
      continue;
    void *copy = qopt_context_own(context, qopt_allocate(bytes), free);
    if (copy)
      context->blobs[i].value = memcpy(copy, context->blobs[i].value, bytes);
    else
      status = QOPT_OUT_OF_MEMORY;
  }
  program->copies_constants &= status != QOPT_OK;
  arrfree(spans);
  return status;
}
