// Tensor files. The parsers take any bytes, and allocate no more than a small multiple of them.
#pragma once

#include "tools/tensors/tensor.h"

/// Fills `target`, whose format on entry gives the meaning of NumPy's untyped elements.
bool npy_read(const char *data, size_t size, tensor *target);
void npy_write(const tensor *source, FILE *stream);

/// Fills those of `targets` that the file has, by name. Fails if it has none of them.
bool safetensors_read(const char *data, size_t size, tensor *targets, int count);
bool safetensors_write(const tensor *sources, int count, FILE *stream);

/// Whether every path has the extension of one of these formats.
bool check_tensor_paths(const char *const *paths, int num_paths);
/// Fills all of `targets`: by name from .safetensors files, and the rest in order from .npy files.
bool read_tensor_files(const char *const *paths, int num_paths, tensor *targets, int count);
/// A .safetensors file takes every tensor, and .npy files one each. Writes all or none.
bool write_tensor_files(const char *const *paths, int num_paths, const tensor *sources, int count);
