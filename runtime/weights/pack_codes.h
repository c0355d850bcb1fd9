// Moves codes from a strided matrix into 32-bit words, `words[word][width]`, each of which holds
// consecutive codes of one row.
#pragma once

#include "runtime/weights/layout.h"

/// Packs `count` words from each of `rows` rows, starting at element `first`, if the strides allow
/// a fast loop. Otherwise returns false.
bool qopt_gather_words(int bits, const qopt_matmul_data *from, int64_t first, int64_t rows,
                       int64_t count, int64_t width, uint32_t *words);

/// Packs `columns` columns of a strip, as the kernels read them. Returns those that hold a NaN
/// which the decoders would miss.
uint64_t qopt_pack_codes(const qopt_packed_layout *layout, const qopt_matmul_data *w,
                         int64_t column, int64_t columns, int64_t width, uint32_t *words);
