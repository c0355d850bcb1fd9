// Convolution and pooling, spelled with strided slices of a padded input.
#pragma once

#include "dialect/window.h"

MlirValue qopt_expand_pool(qopt_builder *b, MlirOperation pool);

/// Kernels have no groups. Where each filter reads one channel, this gives elementwise ops, and
/// otherwise a conv for each group.
MlirValue qopt_expand_groups(qopt_builder *b, MlirOperation conv);

/// A conv without groups, as a matmul.
MlirValue qopt_expand_conv(qopt_builder *b, MlirOperation conv);
