"""Checkpoints as they are published: their files, and an adapter for each format."""
