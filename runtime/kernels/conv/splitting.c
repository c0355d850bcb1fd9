#include "runtime/kernels/conv/splitting.h"

#include "runtime/kernels/matmul/splitting.h"
#include "runtime/status.h"

bool qopt_conv_may_split(const qopt_conv *conv, const qopt_plan *plan) {
  return plan->splitter && conv->channels % QOPT_GRANULE == 0 && qopt_has_symmetric_bytes(plan);
}

/// Copies granules from all over the image.
static void sample(const qopt_conv_call *call, uint8_t to[QOPT_SAMPLED_BYTES]) {
  const uint8_t *granules[QOPT_SAMPLED_BYTES / QOPT_GRANULE];
  const int64_t *of = call->a.strides;
  const struct {
    int64_t length, stride;
    uint32_t fraction; ///< Of 2^32. The multiples of these four fill the space evenly.
  } axes[] = {{call->images, of[0], 0xDB4F0B91},
              {call->lengths[0], of[1], 0xBBE05633},
              {call->lengths[1], of[2], 0xA0F2EC75},
              {call->conv.channels / QOPT_GRANULE, of[3] * QOPT_GRANULE, 0x89E18285}};
  for (uint32_t i = 0; i < QOPT_COUNT(granules); i++) {
    const uint8_t *from = call->a.codes;
    for (int axis = 0; axis < QOPT_COUNT(axes); axis++) {
      uint32_t fraction = i * axes[axis].fraction;
      from += (int64_t)((uint64_t)axes[axis].length * fraction >> 32) * axes[axis].stride;
    }
    __builtin_prefetch(from); // Other cores wrote them.
    granules[i] = from;
  }
  for (int i = 0; i < QOPT_COUNT(granules); i++, to += QOPT_GRANULE)
    qopt_copy_pixels(1, granules[i], &of[2], 1, QOPT_GRANULE, to);
}

qopt_plan qopt_conv_plan_for_image(const qopt_conv_call *call, const qopt_plan *plan) {
  uint8_t codes[QOPT_SAMPLED_BYTES];
  if (!qopt_conv_may_split(&call->conv, plan) ||
      call->images * call->lengths[0] * call->lengths[1] == 0)
    return *plan;
  sample(call, codes);
  return qopt_plan_for_image_sample(plan, codes);
}
