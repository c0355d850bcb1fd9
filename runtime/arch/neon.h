// AArch64's NEON. It is the portable code with a fused multiply-add.
#pragma once

#define HAS_OWN_MULTIPLY_ADD

#include "runtime/arch/portable.h"

#include <arm_neon.h>

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
  return vfmaq_f32(c, a, b);
}
