// Making a failing graph small enough to read.
#pragma once

#include "test/fuzz/trial.h"

/// Replaces `g` by a smaller graph with the same verdict, and `failure` by that graph's outcome.
void shrink(graph *g, outcome *failure);
