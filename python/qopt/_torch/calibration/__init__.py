"""Rounding weights well, and estimating what their noise does. See docs/calibration.md."""
