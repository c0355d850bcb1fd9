// The targets that qopt compiles for. Each lives as long as the process.
#pragma once

#include "dialect/target.h"

const qopt_target *qopt_x86_target(qopt_isa isa);
/// NULL unless `architecture` is 80, 89, 90 or 100.
const qopt_target *qopt_nvidia_target(int architecture);
