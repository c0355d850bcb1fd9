"""The parts of qopt that need PyTorch."""
