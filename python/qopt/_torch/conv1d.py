"""transformers' Conv1D, obeying autocast. Imported only once a model has shown such a layer."""

from torch import Tensor
from transformers import pytorch_utils

from qopt._torch.linear import AutocastLayer


class Conv1D(AutocastLayer, pytorch_utils.Conv1D):  # type: ignore[misc]
    """It keeps its weight as [inputs, outputs], so checkpoints and optimizers stay valid."""

    def _matrix(self) -> Tensor:
        return self.weight.T
