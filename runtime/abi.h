// Every struct and call that a stored library depends on. A library holds these structs, or builds
// them for these calls, and every later runtime must run it. So nothing here may change: a new need
// gets a new call, or a new version of the module. The packed layout of weights, in
// docs/kernels.md, and what <qopt/runtime.h> declares are frozen in the same way.
//
// Every field takes 64 bits, and abi.c asserts each offset. The build gives each function here the
// symbol version QOPT_ABI_1.
#pragma once

#include <qopt/runtime.h>

// ---- Modules ----

/// A name for an architecture and some of its features, which qopt_isa_features gives. The order of
/// the numbers says nothing about features: ask qopt_isa_includes rather than comparing them.
typedef enum qopt_isa {
  QOPT_ISA_PORTABLE = 0,
  QOPT_ISA_AVX2 = 1, ///< With FMA and F16C.
  QOPT_ISA_AVX2_VNNI = 2,
  QOPT_ISA_AVX512 = 3, ///< F, BW, DQ and VL.
  QOPT_ISA_AVX512_VNNI = 4,
  QOPT_ISA_AVX512_BF16 = 5, ///< With VBMI.
  QOPT_ISA_NEON = 6,
  QOPT_ISA_NEON_DOTPROD = 7,
  QOPT_ISA_NEON_I8MM = 8, ///< With bf16.
} qopt_isa;

enum {
  QOPT_CPU_MODULE_VERSION = 1,
  QOPT_GPU_MODULE_VERSION = 2,                  ///< It adds the module's last field.
  QOPT_MODULE_VERSION = QOPT_GPU_MODULE_VERSION ///< The newest.
};

typedef struct qopt_gpu_code qopt_gpu_code;

/// The function that qopt_module_load looks for; it returns the module.
#define QOPT_MODULE_SYMBOL "qopt_library_module"

/// A dynamic size, read off an input: its `axis` has length size * factor + offset.
typedef struct qopt_size_spec {
  const char *name;
  int64_t input; ///< -1 if no shape gives it, which leaves only unchecked calls.
  int64_t axis, factor, offset;
} qopt_size_spec;

/// Dynamic axes are computed by postfix code of (step, operand) pairs.
typedef enum qopt_shape_step {
  QOPT_STEP_END = 0, ///< Pops the length of the next dynamic axis.
  QOPT_STEP_CONSTANT = 1,
  QOPT_STEP_SIZE = 2,
  QOPT_STEP_ADD = 3,
  QOPT_STEP_MULTIPLY = 4,
  QOPT_STEP_FLOOR_DIVIDE = 5, ///< By the operand.
} qopt_shape_step;
enum { QOPT_SHAPE_STACK = 64 };

typedef qopt_status (*qopt_run_fn)(const qopt_entry *entry, void *const *buffers,
                                   const int64_t *sizes);

struct qopt_entry {
  const qopt_module *module;
  const char *name;
  int64_t num_inputs, num_outputs, num_sizes;
  int64_t
      is_strided; ///< Compiled for inputs that are not dense, which leaves only unchecked calls.
  const qopt_tensor_spec *tensors; ///< Inputs, then outputs.
  const qopt_size_spec *sizes;
  const int64_t *shape_code; ///< For the dynamic axes of `tensors`, in order.
  qopt_run_fn run;
};

struct qopt_module {
  int64_t version;
  int64_t isa;
  const char *report;
  int64_t num_entries;
  const qopt_entry *entries;
  const void *const *weights;
  void (*release)(const qopt_module *module); ///< NULL if there is nothing to free.
  qopt_gpu_code *gpu;                         ///< A module of version 1 may end before this field.
};

// ---- Failures, memory and threads ----

/// Fails with `status` and `text`.
QOPT_API qopt_status qopt_fail_requirement(int64_t status, const char *text);
/// Fails with "WHAT VALUE is not in [0, LIMIT)".
QOPT_API QOPT_MUST_USE qopt_status qopt_fail_range(const char *what, int64_t value, int64_t limit);
/// Fails for a tensor with more elements than qopt's limit.
QOPT_API QOPT_MUST_USE qopt_status qopt_fail_too_large(double elements);
/// Returns `status`, and if it is a failure puts `place` before its message.
QOPT_API QOPT_MUST_USE qopt_status qopt_locate_failure(qopt_status status, const char *place);
/// Room for the tensors between one call's kernels.
QOPT_API QOPT_MUST_USE qopt_status qopt_call_workspace(size_t bytes, void **workspace);

typedef void (*qopt_range_fn)(void *context, int64_t begin, int64_t end);

/// Calls `body` on ranges that cover [0, count): one for each thread, unless the work is long
/// enough to be shared as tasks. No thread is woken for fewer than `grain` items.
QOPT_API void qopt_parallel_for(int64_t count, int64_t grain, qopt_range_fn body, void *context);

/// Ends the lap of a launch, in code that was compiled to time them. The stopwatch keeps the
/// shortest lap of each of the report's kernels.
QOPT_API void qopt_stopwatch_lap(int64_t kernel);

// ---- Matrix products ----

/// How one operand, [rows, k], is quantized.
typedef struct qopt_matmul_operand {
  int64_t format;       ///< A qopt_format: of the codes, or f32, bf16 or f16.
  int64_t scale_format; ///< QOPT_FORMAT_NONE without scales.
  int64_t block_rows;   ///< Rows that share a scale; 0 for all of them.
  int64_t block_k;      ///< Columns that share a scale; 0 for all. The last block may be short.
  int64_t zero_point_format; ///< QOPT_FORMAT_NONE without zero points. They are shaped as scales.
} qopt_matmul_operand;

typedef struct qopt_matmul {
  int64_t n, k;
  qopt_matmul_operand a, w;
  int64_t result_format; ///< QOPT_F32, or QOPT_I32 for the exact sum of unscaled integers.
} qopt_matmul;

/// An operand in memory. Scales and zero points are dense, [row blocks, k blocks].
typedef struct qopt_matmul_data {
  const void *codes;
  int64_t row_stride, k_stride; ///< In elements.
  const void *scales;
  const void *zero_points;
} qopt_matmul_data;

/// A tile's first column is a multiple of this, and so is its last unless that is n.
enum { QOPT_MATMUL_TILE_COLUMNS = 64 };

/// Receives each finished tile once, on the thread that made it and while it is in cache.
/// `tile[(m - m_begin) * stride + (n - n_begin)]` is y[m, n].
typedef void (*qopt_epilogue_fn)(void *context, const void *tile, int64_t stride, int64_t m_begin,
                                 int64_t m_end, int64_t n_begin, int64_t n_end);

/// A range of the result's columns, which it treats as a matrix of its own.
typedef struct qopt_segment {
  int64_t start, width;
  qopt_epilogue_fn epilogue; ///< If NULL, `context` is a dense buffer to copy the columns to.
  void *context;
} qopt_segment;

/// Strides are in elements. Zero points move with the scales.
typedef struct qopt_batch_axis {
  int64_t length;
  int64_t a_stride, a_scale_stride;
  int64_t w_stride, w_scale_stride;
} qopt_batch_axis;

typedef struct qopt_linear_call {
  qopt_matmul matmul;
  int64_t m; ///< Rows in each batch. Epilogues see the batches' rows numbered consecutively.
  qopt_matmul_data a, w;
  const void *packed; ///< If not NULL, it stands in for `w`.
  int64_t num_segments;
  const qopt_segment *segments;
  int64_t batch_rank;
  const qopt_batch_axis *batch;
} qopt_linear_call;

QOPT_API QOPT_MUST_USE qopt_status qopt_linear_run(const qopt_linear_call *call);

// ---- Experts ----

/// A product that interleaves takes this many columns from each half of its weights in turn.
enum { QOPT_INTERLEAVED_COLUMNS = 32 };

/// Row r * choices_per_row + c of the result is row r of `a` times the expert that it chose c-th.
typedef struct qopt_experts_call {
  qopt_matmul matmul;      ///< Of one expert.
  qopt_batch_axis experts; ///< Their number, and the strides of `w` from one to the next.
  int64_t rows, choices_per_row;
  const int64_t *choices;
  qopt_matmul_data a; ///< Its codes are dense.
  qopt_matmul_data w;
  /// If not NULL, it stands in for `w`. Each expert is packed alone, and starts on 64 bytes.
  const void *packed;
  int64_t interleaves; ///< If nonzero, n is a multiple of 128.
  qopt_segment result; ///< It gets one row at a time.
} qopt_experts_call;

/// A row's bits depend on no other row, nor on how many there are. The weights of an expert that no
/// row chose are not read. A choice out of range is QOPT_INVALID_ARGUMENT, and nothing is
/// delivered.
QOPT_API QOPT_MUST_USE qopt_status qopt_experts_run(const qopt_experts_call *call);

// ---- Convolution ----

/// Each pixel's channels are padded to a multiple of this, so that it starts on a word of weights.
enum { QOPT_CONV_CHANNEL_MULTIPLE = 4 };

typedef struct qopt_conv {
  /// n counts the filters, and k the padded channels of all taps. Codes take at least a byte. The
  /// image has one scale and zero point, and the weights one in all or one for each filter.
  qopt_matmul matmul;
  int64_t channels;
  struct qopt_conv_axis {
    int64_t size, stride, dilation, padding_before;
  } axes[2];
} qopt_conv;

/// [images or filters, height, width, channels], with any strides.
typedef struct qopt_conv_data {
  const void *codes;
  int64_t strides[4]; ///< In elements.
  const void *scales;
  const void *zero_points;
} qopt_conv_data;

typedef struct qopt_conv_call {
  qopt_conv conv;
  int64_t images;
  int64_t lengths[2]; ///< The height and width of an image,
  int64_t places[2];  ///< and of its result.
  qopt_conv_data a, w;
  const void *packed;  ///< If not NULL, it stands in for `w`.
  qopt_segment result; ///< It has a row for each pixel.
} qopt_conv_call;

QOPT_API QOPT_MUST_USE qopt_status qopt_conv_run(const qopt_conv_call *call);

/// A convolution in f32 over one to three axes. All tensors are dense, with their channels last.
typedef struct qopt_general_conv_call {
  int64_t is_transposed, rank, groups, channels, filters;
  int64_t sizes[3], strides[3], dilations[3];
  int64_t before[3], after[3]; ///< Padding, which a transposed convolution cuts off its result.
  int64_t images, lengths[3], places[3];
  const float *input;   ///< [images, lengths..., channels]
  const float *weights; ///< [filters, sizes..., channels / groups]
  float *result;        ///< [images, places..., filters]
} qopt_general_conv_call;

/// Fails with QOPT_UNSUPPORTED if oneDNN cannot be loaded.
QOPT_API QOPT_MUST_USE qopt_status qopt_general_conv_run(const qopt_general_conv_call *call);

// ---- Attention ----

/// [batch, head, row, column], with adjacent columns. Strides are in elements and may be 0.
typedef struct qopt_attention_operand {
  const void *data;
  int64_t format; ///< f32, bf16, f16, an 8-bit float, i8 or u8. A mask may be bool.
  int64_t batch_stride, head_stride, row_stride;
  /// One number each, or NULL. An element stands for (code - zero point) * scale.
  const float *scale, *zero_point;
} qopt_attention_operand;

typedef struct qopt_attention_call {
  int64_t batch, heads;
  int64_t key_heads; ///< Divides `heads`. Consecutive heads of queries share one.
  int64_t queries, keys, depth, value_depth;
  qopt_attention_operand query, key, value;
  /// A row for each query and a column for each key; no data if there is none. False and -Inf hide
  /// a key, and other numbers are added to its score.
  qopt_attention_operand mask;
  double scale;
  int64_t is_causal;     ///< Nonzero if query i sees only keys 0 to i.
  int64_t nan_if_hidden; ///< Nonzero if a query that sees no key gives NaN rather than 0.
} qopt_attention_call;

/// Writes `out`, [batch, queries, heads, value_depth].
QOPT_API QOPT_MUST_USE qopt_status qopt_attention_run(const qopt_attention_call *call, float *out);

// ---- Embedding bags ----

typedef struct qopt_bag {
  int64_t dim;
  int64_t format;        ///< Of the table: an 8-bit float, i8, u8, f16, bf16 or f32.
  int64_t is_per_row;    ///< Nonzero if each row has its own scale and zero point.
  int64_t index_format;  ///< QOPT_I32 or QOPT_I64.
  int64_t offset_format; ///< QOPT_I32 or QOPT_I64.
  int64_t is_mean;
  int64_t includes_last_offset; ///< Nonzero if one more offset ends the last bag.
  int64_t padding_index;        ///< A row that is neither summed nor counted, or -1.
} qopt_bag;

/// Dense buffers, all borrowed.
typedef struct qopt_bag_data {
  const void *table; ///< [rows, dim]
  int64_t rows;
  const float *scales;        ///< One, or one per row. May be NULL.
  const int32_t *zero_points; ///< Likewise, for integer tables.
  const void *indices;
  int64_t num_indices;
  const void *offsets; ///< Where each bag starts in `indices`.
  int64_t num_bags;
  const float *sample_weights; ///< One per index. May be NULL.
} qopt_bag_data;

/// Writes `out`, [num_bags, dim]. An empty bag gives zeros. A bad index or offset is
/// QOPT_INVALID_ARGUMENT, and leaves `out` untouched.
QOPT_API QOPT_MUST_USE qopt_status qopt_bag_run(const qopt_bag *bag, const qopt_bag_data *data,
                                                float *out);

// ---- Along one axis of a dense tensor, seen as [outer, length, inner] ----

/// Makes `out` a copy of `target`, unless it is `target`, then writes slice i of `slices`,
/// [outer, count, slice_bytes], at `indices[i]`. The last of equal indices wins. An index out of
/// range is QOPT_INVALID_ARGUMENT, and leaves `out` untouched.
QOPT_API QOPT_MUST_USE qopt_status qopt_scatter_run(void *out, const void *target,
                                                    const int64_t *indices, const void *slices,
                                                    int64_t outer, int64_t length, int64_t count,
                                                    int64_t slice_bytes);

typedef enum qopt_combiner {
  QOPT_COMBINE_SUM = 0,
  QOPT_COMBINE_MAX = 1, ///< NaN wins, here and in the minimum.
  QOPT_COMBINE_MIN = 2,
} qopt_combiner;

/// Makes `out` a copy of `target`, then combines slice i of `slices`, [outer, count, inner], with
/// the one at `indices[i]`, for each i in turn. The format is i64, f32 or f64. It fails as above.
QOPT_API QOPT_MUST_USE qopt_status qopt_scatter_reduce_run(
    void *out, const void *target, const int64_t *indices, const void *slices, int64_t format,
    int64_t combiner, int64_t outer, int64_t length, int64_t inner, int64_t count);

/// Writes to `out`, [outer, count, inner], the indices of the smallest or largest elements of i64,
/// f32 or f64, in order. Equal elements keep their order, and NaN is larger than every number.
QOPT_API QOPT_MUST_USE qopt_status qopt_argsort_run(int64_t *out, const void *source,
                                                    int64_t format, int64_t descends, int64_t outer,
                                                    int64_t length, int64_t inner, int64_t count);

/// Running sums of i64, which wrap, or of f32 or f64, which are kept in f64.
QOPT_API void qopt_cumsum_run(void *out, const void *source, int64_t format, int64_t outer,
                              int64_t length, int64_t inner);

// ---- GPUs ----

/// A kernel's name in the PTX, from its number.
#define QOPT_GPU_KERNEL_NAME "qopt_kernel%d"

typedef struct qopt_gpu_kernel {
  int64_t threads, shared_bytes; ///< Of each block.
} qopt_gpu_kernel;

/// Unlike the rest of a module, it lies in memory that can be written.
struct qopt_gpu_code {
  int64_t architecture; ///< 80, 89, 90 or 100.
  const char *ptx;
  int64_t num_kernels;
  const qopt_gpu_kernel *kernels;
  int64_t num_weights;
  const int64_t *weight_bytes;
  struct qopt_gpu_copy *_Atomic copies; ///< A list, which starts empty.
  _Atomic int64_t num_handles;          ///< From qopt_module_load. It starts at 0.
};

/// The addresses of the module's weights on the call's GPU.
QOPT_API void *const *qopt_gpu_weights(void);
/// The caller's workspace, if it has that many bytes.
QOPT_API QOPT_MUST_USE qopt_status qopt_gpu_workspace(size_t bytes, void **workspace);
/// Queues kernel number `kernel`. Each of `parameters` points at one of the kernel's.
QOPT_API QOPT_MUST_USE qopt_status qopt_gpu_launch(int64_t kernel, int64_t blocks,
                                                   void **parameters);
QOPT_API QOPT_MUST_USE qopt_status qopt_gpu_copy_bytes(void *to, const void *from, size_t bytes);
