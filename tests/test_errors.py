import pickle

import numpy as np
import pytest

from uqpop import UqpopError
from uqpop.errors import quoted, require_count, require_known, unknown_name


def test_an_unknown_name_gets_the_nearest_one_in_any_letter_case():
    error = unknown_name("LATERL", ["axial", "lateral"], "output")
    expected = 'Unknown output "LATERL". Did you mean "lateral"? Choose from "axial", "lateral".'
    assert str(error) == expected
    assert str(pickle.loads(pickle.dumps(error))) == expected  # as it comes back from a worker


@pytest.mark.parametrize("name", ["mass", 3, None, ["axial"]])
def test_anything_that_is_not_a_known_name_is_refused(name):
    with pytest.raises(UqpopError, match='Choose from "axial"'):
        require_known(["axial", name], {"axial": 0}, "output")


def test_a_long_list_of_names_is_cut_short():
    assert quoted(range(1000)).endswith('"11" and 988 more')


@pytest.mark.parametrize("value", [0, 11, 2.0, True, "3", None])
def test_a_count_is_a_whole_number_within_its_limits(value):
    assert require_count(np.int8(10), "runs", 1, 10) == 10
    with pytest.raises(UqpopError, match="runs must be a whole number from 1 to 10"):
        require_count(value, "runs", 1, 10)
