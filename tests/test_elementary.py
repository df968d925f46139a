import numba
import numpy as np
from numpy.testing import assert_allclose

from hornbeam.rules.elementary import exp, log, uniform


def test_exp_is_accurate_and_never_overflows():
    compiled = numba.vectorize(lambda x: exp(x))
    x = np.random.default_rng(0).uniform(-700, 700, 20_000)
    assert_allclose(compiled(x), np.exp(x), rtol=1e-14)
    assert compiled(0.0) == 1
    assert_allclose(compiled([-np.inf, np.inf]), np.exp([-700, 700]), rtol=1e-14)


def test_log_is_accurate_far_from_one_and_near_it():
    random = np.random.default_rng(0)
    x = np.r_[10 ** random.uniform(-307, 308, 9000), random.uniform(0.5, 2, 9000), 1, 1 + 1e-12]
    assert_allclose(numba.vectorize(lambda x: log(x))(x), np.log(x), rtol=1e-14)


def test_uniform_is_even_and_independent_between_keys():
    compiled = numba.vectorize(lambda key, index: uniform(key, index))
    first, second = compiled(1, np.arange(50_000)), compiled(2, np.arange(50_000))
    assert 0 <= first.min() < first.max() < 1
    assert_allclose(np.histogram(first, 10, (0, 1))[0], 5000, rtol=0.05)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
