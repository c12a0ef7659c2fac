import numpy as np
import pytest

import uqpop as uq
from uqpop.plots import three_panels


def test_the_innermost_region_of_each_panel_holds_half_its_probability(posterior):
    axes = three_panels(posterior).axes
    assert (axes[0].get_xlabel(), axes[0].get_ylabel()) == ("E (GPa)", "nu")
    for axis, result in zip(axes, (posterior.prior, posterior.standard, posterior), strict=True):
        region = axis.collections[0].get_paths()[-1]
        inside = region.contains_points(result.values / np.array([1e9, 1]))
        assert result.weights @ inside == pytest.approx(0.5, abs=0.02)


def test_the_picture_needs_two_of_the_parameters(posterior):
    with pytest.raises(uq.UqpopError, match="two parameters"):
        three_panels(posterior, ["E", "E"])
