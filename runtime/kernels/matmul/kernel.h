// What the driver and the kernels agree on.
//
// A kernel multiplies rows by one strip of weights, one chunk of k at a time. Its unit is the
// step: 32 bits of one row against 32 bits of each column, which is one dot-product instruction
// per vector. A chunk is cut into segments, within which no scale or zero point changes. Each
// segment's sums are scaled and added to a tile of totals, [rows][QOPT_STRIP].
#pragma once

#include "runtime/onednn/bridge.h"
#include "runtime/weights/layout.h"

/// The type in which both operands meet. These are macros because they also select code.
#define QOPT_DOT_F32 0
#define QOPT_DOT_BF16 1
#define QOPT_DOT_I16 2
#define QOPT_DOT_I8 3 ///< Signed activations against weights that are unsigned, except on Arm.

enum {
  QOPT_CHUNK_STEPS = 128, ///< A decoded chunk of a strip then takes 32 KB, and stays in L1.
  QOPT_CHUNK_ROW_BYTES = QOPT_CHUNK_STEPS * 4,
  QOPT_MIN_SEGMENT = 8,
  QOPT_MAX_SEGMENTS = QOPT_CHUNK_ROW_BYTES / QOPT_MIN_SEGMENT,
  QOPT_MAX_PAIRED_SEGMENT = 128, ///< See qopt_row_terms.
  QOPT_SHORT_STEPS = 8,          ///< Segments of this length may have a tile of their own.
  QOPT_GRANULE = 32,             ///< In bytes. The runs of a split image are made of these.
  QOPT_BYTES_PER_OUTLIER = 2,    ///< A split image has room for an outlier per that many.
  QOPT_STREAM_ROWS = 4,          ///< The most rows for which weights are decoded in registers.
  QOPT_MANY_ROWS = 64, ///< From here on it pays to scale a strip's values, and to call oneDNN.
};

/// How a word of packed weights becomes steps.
typedef enum qopt_decoder {
  QOPT_DECODE_F32,
  QOPT_DECODE_BF16,
  QOPT_DECODE_F16,
  QOPT_DECODE_FLOAT8,      ///< A float byte whose exponents f16 covers.
  QOPT_DECODE_WIDE_FLOAT8, ///< Any float byte.
  QOPT_DECODE_FLOAT4,
  QOPT_DECODE_INT8,
  QOPT_DECODE_INT4,
} qopt_decoder;

/// When an operand's scales are applied.
typedef enum qopt_scaling {
  QOPT_SCALE_NEVER,
  QOPT_SCALE_VALUES,
  QOPT_SCALE_SEGMENTS,
  QOPT_SCALE_TOTALS,
} qopt_scaling;

typedef struct qopt_kernel qopt_kernel;

/// How one product is computed.
typedef struct qopt_plan {
  const qopt_kernel *kernel;
  const qopt_kernel *splitter; ///< May stand in for `kernel`, or NULL. See splitting.h.
  /// Multiplies staged chunks in the kernel's place, or NULL. Its byte activations are unsigned.
  const qopt_onednn_bridge *onednn;
  qopt_operand_form a, w;
  qopt_decoder decoder;
  qopt_scaling a_scaling, w_scaling;
  bool dequantizes;        ///< Both operands become their f32 values first.
  bool always_stages;      ///< A last tile of few rows is staged too, to get the others' bits.
  bool centres_rows;       ///< See qopt_row_terms.
  bool splits_image;       ///< It splits a convolution's image, and not a matmul's rows.
  bool has_integer_totals; ///< Otherwise they are f32.
  bool has_integer_result;
  int steps_per_word;
  int split_steps; ///< How many steps a kernel that splits sums in 16 bits. 0 for the others.
  int64_t chunk_k, segment_k;
  int64_t segments; ///< How many segments a whole chunk has.
  /// A row's scales and zero points are looked up once per this many elements.
  int64_t piece_k;
} qopt_plan;

/// What one segment of a row adds to the dot products. Byte products need the last two because
///   sum (a - za)(w - zw) = sum a w + (-za) sum w + (-sum (a - za)) zw.
/// With f32 totals, segments are short enough for these four terms to fit 16 bits each. Then
/// `zero_point` holds both of the row's, and one multiplication of pairs makes the correction.
///
/// A plan that centres rows saves even that. Where a - za fits a byte throughout a segment, the
/// steps hold it, and za becomes 0. All columns then have one zw, and `sum` is multiplied by it.
/// A kernel that sums in 16 bits gets that product as a pair of halves.
typedef struct qopt_row_terms {
  float scale;
  uint32_t zero_point, sum; ///< Both are negated.
} qopt_row_terms;

/// The same for a strip's columns. There `sums` holds the pair.
typedef struct qopt_column_terms {
  float scales[QOPT_STRIP];
  uint32_t sums[QOPT_STRIP], zero_points[QOPT_STRIP];
} qopt_column_terms;

/// Two neighbouring elements that were too large to stay among the bytes. See isa/split.c.
typedef struct qopt_outlier {
  int16_t elements[2];
  uint16_t place; ///< The first element's index in its chunk.
} qopt_outlier;

/// The outliers of one chunk of one row, in order.
typedef struct qopt_outliers {
  uint16_t count;
  qopt_outlier of[QOPT_CHUNK_ROW_BYTES / 2];
} qopt_outliers;

/// An image's outliers are steps whose pairs each sum to at most 254, or have a zero. They are
/// listed granule by granule. A line's last granule is unused, and ends its list.
typedef struct qopt_image_outliers {
  uint8_t *image;
  uint32_t *steps;
  uint8_t *places; ///< Each one's number among the image's steps, modulo 256.
  int64_t *firsts; ///< For each granule, the number of the first outlier in or after it.
} qopt_image_outliers;

/// One chunk of some rows, ready to multiply. Zero rows pad their number to an even one.
typedef struct qopt_rows {
  uint8_t *steps;        ///< [rows][QOPT_CHUNK_ROW_BYTES]
  qopt_row_terms *terms; ///< [rows][segments]
  int64_t count;
  qopt_outliers *outliers; ///< One per row, or NULL unless the plan splits rows.
} qopt_rows;

/// Spreads the fetching of the next chunk's weights over the steps of this one.
typedef struct qopt_fetcher {
  const uint8_t *next;
  int64_t stride; ///< At most a cache line.
} qopt_fetcher;

/// One chunk of a strip, decoded.
typedef struct qopt_stage {
  /// [column tile][step][tile_columns]. Where packed words are that already, it points at them.
  const void *steps;
  int64_t step_count, segment_steps;
  qopt_fetcher fetcher;
  const uint8_t *unsigned_codes; ///< If not NULL, the first windows still have to stage these.
  _Alignas(64) float buffer[QOPT_CHUNK_STEPS * QOPT_STRIP];
  qopt_column_terms terms[QOPT_MAX_SEGMENTS];
} qopt_stage;

/// One chunk of one row as the caller gave it.
typedef struct qopt_row_codes {
  const void *codes; ///< Contiguous, with a byte for each 4-bit code.
  int64_t count;
  const float *scales; ///< One per piece.
  const int32_t *zero_points;
} qopt_row_codes;

/// Consecutive elements of a convolution's window, counted in bytes from its first.
typedef struct qopt_window_run {
  int64_t offset, bytes;
} qopt_window_run;

/// One chunk of an even number of windows, which all have the same runs.
typedef struct qopt_windows {
  const uint8_t *const *starts;
  int64_t count;
  const qopt_window_run *runs;
  int64_t num_runs;
  bool is_first_chunk; ///< Its sums replace the totals.
  qopt_image_outliers outliers;
} qopt_windows;

/// One dot product, built for one instruction set.
struct qopt_kernel {
  int dot;
  int tile_columns;
  int max_segment_steps;
  bool has_short_tile;
  bool has_signed_bytes; ///< Both bytes of a product are signed. Otherwise one is unsigned.
  /// Converts one chunk of a row. For f32 and bf16 codes, returns the f32 bits of the largest
  /// magnitude; otherwise 0.
  uint32_t (*prepare)(const qopt_plan *plan, const qopt_row_codes *row, const qopt_rows *to);
  /// For a kernel that splits: turns a line of codes into the image's bytes from `begin` to `end`,
  /// which are whole granules. Returns the number of outliers.
  int64_t (*split_line)(const qopt_plan *plan, const uint8_t *codes, int64_t begin, int64_t end,
                        const qopt_image_outliers *to);
  /// Adds the chunk that starts at `k` to `totals`, for 1, 2 or 4 rows.
  void (*stream)(const qopt_plan *plan, const qopt_strip *strip, int64_t k, const qopt_rows *rows,
                 void *totals);
  /// The same in two parts, for more rows.
  void (*stage)(const qopt_plan *plan, const qopt_strip *strip, int64_t k, int64_t rows,
                qopt_stage *stage);
  void (*multiply)(const qopt_plan *plan, qopt_stage *stage, const qopt_rows *rows, void *totals);
  /// For oneDNN: makes staged bytes signed, and adds to `totals` all but the sums of products.
  void (*swap_signs)(qopt_stage *stage, const qopt_rows *rows, void *totals);
  /// For convolutions, whose chunks are one segment. Bytes are staged signed, for an image whose
  /// bytes have that zero point. That may be left to the first multiply_windows.
  void (*stage_for_image)(const qopt_plan *plan, const qopt_strip *strip, int64_t k, int64_t rows,
                          uint32_t zero_point, qopt_stage *stage);
  void (*multiply_windows)(const qopt_plan *plan, qopt_stage *stage, const qopt_windows *windows,
                           void *totals);
  /// Adds the totals of a section of k to those of the sections before it.
  void (*add_section)(const qopt_plan *plan, const void *section, int64_t rows, void *totals);
  /// Turns totals into results, in place.
  void (*finish)(const qopt_plan *plan, const qopt_strip *strip, const float *row_scales,
                 int64_t rows, void *totals);
};

extern const qopt_kernel qopt_kernel_i8_avx512_vnni, qopt_kernel_i8_avx512,
    qopt_kernel_i8_avx2_vnni, qopt_kernel_i8_avx2, qopt_kernel_i16_avx512, qopt_kernel_i16_avx2,
    qopt_kernel_i16_portable, qopt_kernel_bf16_avx512_bf16, qopt_kernel_f32_avx512,
    qopt_kernel_f32_avx2, qopt_kernel_f32_portable, qopt_kernel_split_avx512,
    qopt_kernel_split_avx2, qopt_kernel_i8_neon_i8mm, qopt_kernel_i8_neon_dotprod,
    qopt_kernel_i8_neon, qopt_kernel_i16_neon, qopt_kernel_bf16_neon_i8mm, qopt_kernel_f32_neon;

/// The elements in a step.
static inline int qopt_step_elements(int dot) {
  return dot == QOPT_DOT_F32 ? 1 : dot == QOPT_DOT_I8 ? 4 : 2;
}

/// Chooses the kernel for `m` rows of a product that passed qopt_matmul_check.
qopt_plan qopt_plan_of(const qopt_matmul *matmul, qopt_isa isa, int64_t m);

/// The plan that is right for any scales and codes.
qopt_plan qopt_dequantizing_plan_of(const qopt_matmul *matmul, qopt_isa isa);
