import pytest

from uqpop import UqpopError
from uqpop.models import Layout

LAYOUT = Layout({"tip": (), "u": (4,), "field": (2, 3)})


def test_columns_are_found_by_their_own_name_or_their_outputs():
    assert LAYOUT.locate(["field[1,0]", "u", "tip"]).tolist() == [8, 1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("u[24]", '"u[0]" to "u[3]"'),
        ("field[6]", '"field[0,0]" to "field[1,2]"'),
        ("tips", '"tip"'),
    ],
)
def test_an_unknown_column_is_told_the_ones_there_are(name, hint):
    with pytest.raises(UqpopError) as caught:
        LAYOUT.locate([name])
    assert hint in str(caught.value)
