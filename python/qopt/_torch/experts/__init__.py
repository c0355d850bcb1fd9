"""Mixtures of experts whose weights are quantized."""
