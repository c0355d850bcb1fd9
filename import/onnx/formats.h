// ONNX's element types as qopt's formats.
#pragma once

#include <qopt/runtime.h>

/// The numbers of TensorProto.DataType that converters name. Older schemas lack the later ones.
enum { ONNX_FLOAT = 1, ONNX_UINT8 = 2, ONNX_UINT2 = 25, ONNX_INT2 = 26 };

/// QOPT_FORMAT_NONE if qopt has none. 2-bit integers get the 4-bit formats.
static inline qopt_format onnx_format_of(int64_t data_type) {
  static const qopt_format formats[] = {
      [1] = QOPT_F32,       [2] = QOPT_U8,    [3] = QOPT_I8,        [4] = QOPT_U16,
      [5] = QOPT_I16,       [6] = QOPT_I32,   [7] = QOPT_I64,       [9] = QOPT_BOOL,
      [10] = QOPT_F16,      [11] = QOPT_F64,  [16] = QOPT_BF16,     [17] = QOPT_E4M3,
      [18] = QOPT_E4M3FNUZ, [19] = QOPT_E5M2, [20] = QOPT_E5M2FNUZ, [21] = QOPT_U4,
      [22] = QOPT_I4,       [23] = QOPT_E2M1, [24] = QOPT_E8M0,     [ONNX_UINT2] = QOPT_U4,
      [ONNX_INT2] = QOPT_I4};
  return data_type >= 0 && data_type < (int64_t)(sizeof formats / sizeof *formats)
             ? formats[data_type]
             : QOPT_FORMAT_NONE;
}
