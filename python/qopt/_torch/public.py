"""The names of the package that need torch."""

from qopt._models import from_pretrained
from qopt._torch.autocast import autocast, autocast_state
from qopt._torch.conversion import convert_, quantize_
from qopt._torch.inference import QuantizedLinear
from qopt._torch.linear import Linear
from qopt._torch.quantized import QuantizedTensor, Quantizer
from qopt._torch.quantizers import (
    Float8BlockQuantizer,
    Float8CurrentScalingQuantizer,
    Float8RowQuantizer,
    HybridQuantizer,
    IdentityQuantizer,
    IntQuantizer,
    MXFP4Quantizer,
    MXFP8Quantizer,
    NVFP4Quantizer,
)

__all__ = [
    "Float8BlockQuantizer",
    "Float8CurrentScalingQuantizer",
    "Float8RowQuantizer",
    "HybridQuantizer",
    "IdentityQuantizer",
    "IntQuantizer",
    "Linear",
    "MXFP4Quantizer",
    "MXFP8Quantizer",
    "NVFP4Quantizer",
    "QuantizedLinear",
    "QuantizedTensor",
    "Quantizer",
    "autocast",
    "autocast_state",
    "convert_",
    "from_pretrained",
    "quantize_",
]
