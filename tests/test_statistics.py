from fractions import Fraction

import numpy as np
import pytest

from layerscope.runtime.statistics import BLOCK, WORTH_SHARING, measure

SIZES = [1, 7, BLOCK - 1, BLOCK + 1, WORTH_SHARING + 3]


@pytest.mark.parametrize("seed", range(60))
def test_statistics_match_numpy_in_double_precision(seed):
    random = np.random.default_rng(seed)
    dtype = random.choice(["float16", "float32", "float32", "float64", "int8", "int64", "bool"])
    wide_range = dtype in ("float32", "float64")
    spread = 10.0 ** random.choice([-30, -3, 0, 4, 30]) if wide_range else 20
    centre = spread * random.choice([0, 1, 100, 1e4] if wide_range else [0, 1])
    array = random.normal(centre, spread, random.choice(SIZES))
    for special in [0, np.nan, np.inf, -np.inf][: 4 if "float" in dtype else 1]:
        array[1:][random.random(array.size - 1) < random.choice([0, 0, 1e-5, 0.3])] = special
    array = array.astype(dtype)

    got, finite = measure(array), array[np.isfinite(array)].astype(np.float64)
    assert (got.min, got.max) == (finite.min(), finite.max())
    assert (got.nans, got.infs) == (np.isnan(array).sum(), np.isinf(array).sum())
    assert got.zeros == (array == 0).sum()
    assert got.mean == pytest.approx(finite.mean(), rel=1e-5, abs=1e-5 * finite.std())
    assert got.std == pytest.approx(finite.std(), rel=1e-4, abs=0)


def test_extremes():
    huge = measure(np.tile([1.5e308, -1.5e308], BLOCK))
    assert (huge.mean, huge.std) == pytest.approx((0, 1.5e308))
    limits = np.iinfo(np.int64)
    assert measure(np.array([limits.min, limits.max]))[:2] == (limits.min, limits.max)
    constant = measure(np.full(3 * BLOCK, 0.1, np.float32))
    assert (Fraction(constant.mean), constant.std) == (Fraction(float(np.float32(0.1))), 0)
