// Saved libraries hold these structs, or build them for the runtime's calls. Moving a field would
// break every such library, so it needs a new version of the module interface.
#include "runtime/abi.h"

/// Places and sizes are in 64-bit words.
#define AT(type, field, word)                                                                      \
  _Static_assert(offsetof(type, field) == (word) * sizeof(int64_t), #type "." #field " has moved")
#define SIZE(type, words)                                                                          \
  _Static_assert(sizeof(type) == (words) * sizeof(int64_t), #type " has changed its size")

AT(qopt_tensor_spec, name, 0);
AT(qopt_tensor_spec, format, 1);
AT(qopt_tensor_spec, shape, 2);
AT(qopt_tensor_spec, is_updated, 3);
SIZE(qopt_tensor_spec, 4);

AT(qopt_size_spec, name, 0);
AT(qopt_size_spec, input, 1);
AT(qopt_size_spec, axis, 2);
AT(qopt_size_spec, factor, 3);
AT(qopt_size_spec, offset, 4);
SIZE(qopt_size_spec, 5);

AT(qopt_entry, module, 0);
AT(qopt_entry, name, 1);
AT(qopt_entry, num_inputs, 2);
AT(qopt_entry, num_outputs, 3);
AT(qopt_entry, num_sizes, 4);
AT(qopt_entry, is_strided, 5);
AT(qopt_entry, tensors, 6);
AT(qopt_entry, sizes, 7);
AT(qopt_entry, shape_code, 8);
AT(qopt_entry, run, 9);
SIZE(qopt_entry, 10);

AT(qopt_module, version, 0);
AT(qopt_module, isa, 1);
AT(qopt_module, report, 2);
AT(qopt_module, num_entries, 3);
AT(qopt_module, entries, 4);
AT(qopt_module, weights, 5);
AT(qopt_module, release, 6);
AT(qopt_module, gpu, 7);
SIZE(qopt_module, 8);

AT(qopt_gpu_code, architecture, 0);
AT(qopt_gpu_code, ptx, 1);
AT(qopt_gpu_code, num_kernels, 2);
AT(qopt_gpu_code, kernels, 3);
AT(qopt_gpu_code, num_weights, 4);
AT(qopt_gpu_code, weight_bytes, 5);
AT(qopt_gpu_code, copies, 6);
AT(qopt_gpu_code, num_handles, 7);
SIZE(qopt_gpu_code, 8);

AT(qopt_gpu_kernel, threads, 0);
AT(qopt_gpu_kernel, shared_bytes, 1);
SIZE(qopt_gpu_kernel, 2);

AT(qopt_matmul_operand, format, 0);
AT(qopt_matmul_operand, scale_format, 1);
AT(qopt_matmul_operand, block_rows, 2);
AT(qopt_matmul_operand, block_k, 3);
AT(qopt_matmul_operand, zero_point_format, 4);
SIZE(qopt_matmul_operand, 5);

AT(qopt_matmul, n, 0);
AT(qopt_matmul, k, 1);
AT(qopt_matmul, a, 2);
AT(qopt_matmul, w, 7);
AT(qopt_matmul, result_format, 12);
SIZE(qopt_matmul, 13);

AT(qopt_matmul_data, codes, 0);
AT(qopt_matmul_data, row_stride, 1);
AT(qopt_matmul_data, k_stride, 2);
AT(qopt_matmul_data, scales, 3);
AT(qopt_matmul_data, zero_points, 4);
SIZE(qopt_matmul_data, 5);

AT(qopt_segment, start, 0);
AT(qopt_segment, width, 1);
AT(qopt_segment, epilogue, 2);
AT(qopt_segment, context, 3);
SIZE(qopt_segment, 4);

AT(qopt_batch_axis, length, 0);
AT(qopt_batch_axis, a_stride, 1);
AT(qopt_batch_axis, a_scale_stride, 2);
AT(qopt_batch_axis, w_stride, 3);
AT(qopt_batch_axis, w_scale_stride, 4);
SIZE(qopt_batch_axis, 5);

AT(qopt_linear_call, matmul, 0);
AT(qopt_linear_call, m, 13);
AT(qopt_linear_call, a, 14);
AT(qopt_linear_call, w, 19);
AT(qopt_linear_call, packed, 24);
AT(qopt_linear_call, num_segments, 25);
AT(qopt_linear_call, segments, 26);
AT(qopt_linear_call, batch_rank, 27);
AT(qopt_linear_call, batch, 28);
SIZE(qopt_linear_call, 29);

AT(qopt_experts_call, matmul, 0);
AT(qopt_experts_call, experts, 13);
AT(qopt_experts_call, rows, 18);
AT(qopt_experts_call, choices_per_row, 19);
AT(qopt_experts_call, choices, 20);
AT(qopt_experts_call, a, 21);
AT(qopt_experts_call, w, 26);
AT(qopt_experts_call, packed, 31);
AT(qopt_experts_call, interleaves, 32);
AT(qopt_experts_call, result, 33);
SIZE(qopt_experts_call, 37);

AT(struct qopt_conv_axis, size, 0);
AT(struct qopt_conv_axis, stride, 1);
AT(struct qopt_conv_axis, dilation, 2);
AT(struct qopt_conv_axis, padding_before, 3);
SIZE(struct qopt_conv_axis, 4);

AT(qopt_conv, matmul, 0);
AT(qopt_conv, channels, 13);
AT(qopt_conv, axes, 14);
SIZE(qopt_conv, 22);

AT(qopt_conv_data, codes, 0);
AT(qopt_conv_data, strides, 1);
AT(qopt_conv_data, scales, 5);
AT(qopt_conv_data, zero_points, 6);
SIZE(qopt_conv_data, 7);

AT(qopt_conv_call, conv, 0);
AT(qopt_conv_call, images, 22);
AT(qopt_conv_call, lengths, 23);
AT(qopt_conv_call, places, 25);
AT(qopt_conv_call, a, 27);
AT(qopt_conv_call, w, 34);
AT(qopt_conv_call, packed, 41);
AT(qopt_conv_call, result, 42);
SIZE(qopt_conv_call, 46);

AT(qopt_attention_operand, data, 0);
AT(qopt_attention_operand, format, 1);
AT(qopt_attention_operand, batch_stride, 2);
AT(qopt_attention_operand, head_stride, 3);
AT(qopt_attention_operand, row_stride, 4);
AT(qopt_attention_operand, scale, 5);
AT(qopt_attention_operand, zero_point, 6);
SIZE(qopt_attention_operand, 7);

AT(qopt_attention_call, batch, 0);
AT(qopt_attention_call, heads, 1);
AT(qopt_attention_call, key_heads, 2);
AT(qopt_attention_call, queries, 3);
AT(qopt_attention_call, keys, 4);
AT(qopt_attention_call, depth, 5);
AT(qopt_attention_call, value_depth, 6);
AT(qopt_attention_call, query, 7);
AT(qopt_attention_call, key, 14);
AT(qopt_attention_call, value, 21);
AT(qopt_attention_call, mask, 28);
AT(qopt_attention_call, scale, 35);
AT(qopt_attention_call, is_causal, 36);
AT(qopt_attention_call, nan_if_hidden, 37);
SIZE(qopt_attention_call, 38);

AT(qopt_bag, dim, 0);
AT(qopt_bag, format, 1);
AT(qopt_bag, is_per_row, 2);
AT(qopt_bag, index_format, 3);
AT(qopt_bag, offset_format, 4);
AT(qopt_bag, is_mean, 5);
AT(qopt_bag, includes_last_offset, 6);
AT(qopt_bag, padding_index, 7);
SIZE(qopt_bag, 8);

AT(qopt_bag_data, table, 0);
AT(qopt_bag_data, rows, 1);
AT(qopt_bag_data, scales, 2);
AT(qopt_bag_data, zero_points, 3);
AT(qopt_bag_data, indices, 4);
AT(qopt_bag_data, num_indices, 5);
AT(qopt_bag_data, offsets, 6);
AT(qopt_bag_data, num_bags, 7);
AT(qopt_bag_data, sample_weights, 8);
SIZE(qopt_bag_data, 9);
