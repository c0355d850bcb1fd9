// Library ops in the runtime's terms. Passes ask this whether a kernel exists, and lowering calls
// it.
#pragma once

#include "dialect/access.h"
#include "dialect/quantized.h"
#include "runtime/kernels/bag/bag.h"
#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/matmul/matmul.h"

/// What a linear's scales and zero points must be cast to for the kernels. A bag's are f32 and i32.
/// The descriptions below take that as done.
qopt_format qopt_kernel_scale_format(qopt_format format);
qopt_format qopt_kernel_zero_point_format(qopt_format format);

/// Describes a linear with these operands. A dynamic n or k is left as the qopt_dim that it is.
/// If the runtime has no kernel for it, returns false and says why in `problem`.
bool qopt_describe_linear(qopt_quantized input, qopt_quantized weight, qopt_format result,
                          qopt_matmul *matmul, qopt_label *problem);

/// The same for the product of a qopt.experts with one of its matrices.
bool qopt_describe_experts(qopt_quantized input, qopt_quantized weight, qopt_matmul *matmul,
                           qopt_label *problem);
/// How many such matrices `weight` has, and how far apart they lie.
qopt_batch_axis qopt_experts_axis(qopt_quantized weight);

/// The same with a number in place of each dynamic length, for asking the runtime about it.
qopt_matmul qopt_typical_matmul(const qopt_matmul *matmul);

/// Describes the qopt.conv `op` as it would be with these operands.
bool qopt_describe_conv(MlirOperation op, qopt_quantized input, qopt_quantized weight,
                        qopt_conv *conv, qopt_label *problem);
/// The layout of a conv's operand or result, where one axis of space is a height of 1 and a width.
qopt_layout qopt_image_layout(MlirValue value);

bool qopt_describe_bag(const qopt_bag_operands *operands, qopt_bag *bag, qopt_label *problem);
