import numpy as np
import pytest
from scipy import special

from uqpop import UqpopError
from uqpop.arrays import generator, sobol_normal


def test_no_seed_is_seed_zero_and_a_generator_is_used_as_it_is():
    rng = np.random.default_rng(0)
    assert generator(rng) is rng
    assert generator(None).random() == rng.random() != generator(1).random()
    with pytest.raises(UqpopError, match="seed must be"):
        generator(-1)


def test_a_longer_sobol_sequence_starts_with_the_shorter_and_fills_every_stratum():
    scores = sobol_normal(256, 3, generator(5))
    np.testing.assert_array_equal(sobol_normal(37, 3, generator(5)), scores[:37])
    strata = np.sort(np.floor(256 * special.ndtr(scores)), axis=0)
    assert (np.arange(256) == strata.T).all()
