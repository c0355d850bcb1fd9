"""Peers and ceilings that are not PyTorch models."""
