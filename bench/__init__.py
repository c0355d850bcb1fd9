"""qopt's benchmark: `tools/dev bench`. To add a suite, add a module to bench/suites."""

import logging
import warnings

# The peers warn about their own internals, such as GPU kernels that do not load.
for name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
warnings.filterwarnings("ignore", module="torch._inductor")
