// The two halves of attention.pdll's FormAttention, which are in raise_attention.c.
#pragma once

#include "passes/match.h"

bool qopt_weighs_by_softmax(qopt_match *m);
MlirValue qopt_raised_attention(qopt_match *m);
