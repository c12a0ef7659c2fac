"""A category is the same however a program wrote its number."""

import numpy as np

from uqpop.population.reading.covariates import Covariate


def test_a_whole_number_with_a_point_is_the_same_category_and_a_padded_one_is_refused():
    lots = Covariate.of("lot", np.array(["1", "2", "1.10"] * 4, object), range(12))
    written = [np.array(own, object) for own in (["1", "2"], ["1.0", 2.0])]
    np.testing.assert_array_equal(*map(lots.coded, written))
    assert 'is "01", where the population has "1"' in lots.fault("01")
    assert lots.fault("10") == lots.fault("1.1") == ""
