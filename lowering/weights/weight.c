#include "lowering/weights/weight.h"

#include "lowering/weights/store.h"
#include "runtime/kernels/experts/experts.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

/// A splat's elements, which the caller frees. NULL if memory is short.
static char *spell_out(const qopt_weight_part *splat) {
  char *data = qopt_allocate(qopt_part_bytes(splat));
  if (data)
    memset(data, 0, qopt_part_bytes(splat));
  for (int64_t i = 0; data && splat->code && i < splat->count; i++)
    qopt_code_store(splat->format, data, i, splat->code);
  return data;
}

static qopt_status pack(const qopt_weight *weight, const char *const data[QOPT_WEIGHT_PARTS],
                        void *packed) {
  const int64_t *strides = weight->strides;
  if (weight->form == QOPT_WEIGHT_MATRIX)
    return qopt_matmul_pack(&weight->conv.matmul,
                            &(qopt_matmul_data){data[0], strides[0], strides[1], data[1], data[2]},
                            packed);
  if (weight->form == QOPT_WEIGHT_EXPERTS)
    return qopt_experts_pack(&weight->conv.matmul, &weight->experts,
                             &(qopt_matmul_data){data[0], strides[1], strides[2], data[1], data[2]},
                             packed);
  qopt_conv_data filters = {data[0], {0}, data[1], data[2]};
  memcpy(filters.strides, strides, sizeof filters.strides);
  return qopt_conv_pack(&weight->conv, &filters, packed);
}

static qopt_status pack_parts(const qopt_weight *weight, void *packed) {
  const char *data[QOPT_WEIGHT_PARTS] = {0};
  char *splats[QOPT_WEIGHT_PARTS] = {0};
  qopt_status status = QOPT_OK;
  for (int i = 0; status == QOPT_OK && i < QOPT_WEIGHT_PARTS && weight->parts[i].format; i++) {
    const qopt_weight_part *part = &weight->parts[i];
    const char *whole = part->data ? part->data : (splats[i] = spell_out(part));
    status = whole ? QOPT_OK : QOPT_OUT_OF_MEMORY;
    data[i] = whole ? whole + part->offset : NULL;
  }
  if (status == QOPT_OK)
    status = pack(weight, data, packed);
  for (int i = 0; i < QOPT_WEIGHT_PARTS; i++)
    free(splats[i]);
  return status;
}

static qopt_status put_in_store(const qopt_weight *weight, qopt_stored_weight **stored) {
  bool is_plain = weight->form == QOPT_WEIGHT_PLAIN;
  if (is_plain && weight->parts[0].data) {
    *stored = qopt_store_copy(weight->parts[0].data, weight->bytes);
  } else {
    void *made = is_plain ? spell_out(&weight->parts[0]) : qopt_allocate(weight->bytes);
    qopt_status status = !made ? QOPT_OUT_OF_MEMORY : is_plain ? QOPT_OK : pack_parts(weight, made);
    if (status != QOPT_OK) {
      free(made);
      return status;
    }
    *stored = qopt_store_adopt(made, weight->bytes);
  }
  return *stored ? QOPT_OK
                 : qopt_fail(QOPT_OUT_OF_MEMORY, "cannot allocate %zu bytes", weight->bytes);
}

qopt_status qopt_make_weight(qopt_context *context, qopt_weight *weight, bool can_borrow) {
  if (can_borrow && weight->form == QOPT_WEIGHT_PLAIN && weight->parts[0].data) {
    weight->data = weight->parts[0].data;
    weight->is_borrowed = true;
    return QOPT_OK;
  }
  qopt_stored_weight *stored = NULL;
  qopt_status status = put_in_store(weight, &stored);
  if (!stored) {
    qopt_label place = qopt_print_location(weight->location);
    return qopt_fail(status, "%s%serror: cannot keep its weights: %s", place.text,
                     place.text[0] ? ": " : "", qopt_last_error());
  }
  qopt_context_own(context, stored, qopt_store_release);
  weight->data = stored->data;
  weight->is_borrowed = false;
  return QOPT_OK;
}
