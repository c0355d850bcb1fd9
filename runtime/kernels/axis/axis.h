// Kernels that work along one axis of a dense tensor. Compiled code alone calls them, so
// runtime/abi.h declares them all.
#pragma once

#include "runtime/abi.h"
