"""The names of the package that need torch."""

from qopt._models import from_pretrained
from qopt._torch.autocast import (
    autocast,
    autocast_state,
    fp8_autocast,
    get_default_recipe,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
)
from qopt._torch.conversion import convert_, quantize_
from qopt._torch.inference import QuantizedLinear
from qopt._torch.linear import Linear
from qopt._torch.norm_layers import LayerNormLinear, LayerNormMLP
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
    "LayerNormLinear",
    "LayerNormMLP",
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
    "fp8_autocast",
    "from_pretrained",
    "get_default_recipe",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "quantize_",
]
