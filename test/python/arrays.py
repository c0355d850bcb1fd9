"""Seeded arrays, and comparing lists of them."""

import numpy as np


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(info.min, info.max, shape, dtype, True)


def assert_same(found, expected, tolerance=0):
    """Without a tolerance the bits must agree, but for those of NaN."""
    for index, (x, y) in enumerate(zip(found, expected, strict=True)):
        assert (x.dtype, x.shape) == (y.dtype, y.shape), f"result {index}"
        np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=f"result {index}")
        if not tolerance and x.dtype.kind == "f":
            assert (np.signbit(x) == np.signbit(y))[~np.isnan(y)].all(), f"result {index}"
        elif not tolerance:
            np.testing.assert_array_equal(x, y, err_msg=f"result {index}")
