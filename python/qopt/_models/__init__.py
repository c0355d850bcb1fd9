"""transformers' models, loaded as they are published and run compiled."""

import importlib.metadata
import os
from typing import Any

from qopt._errors import UnsupportedError

_OLDEST_TRANSFORMERS = 5, 27


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    activations: str | None = None,
    **keywords: Any,
) -> Any:
    """Gives a transformers model whose calls run compiled.

    A quantized checkpoint keeps its codes. `quantize` names a format for a wide one, as for
    `quantize_`, whose `calibration` and `bits_per_weight` apply too. `activations` is "none" or
    "int8" in place of the format's own. The options `strict`, `cpu` and `disable` are qopt's, and
    other keywords go to transformers.
    """
    version = importlib.metadata.version("transformers")
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TRANSFORMERS:
        oldest = ".".join(map(str, _OLDEST_TRANSFORMERS))
        raise UnsupportedError(
            f"from_pretrained needs transformers {oldest}, but this is {version}"
        )
    from qopt._models import loading

    return loading.load(name_or_folder, quantize, activations, keywords)
