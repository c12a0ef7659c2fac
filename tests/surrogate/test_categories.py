import sys

import numpy as np
import pandas as pd
import pytest

import uqpop as uq
from tests.surrogate.cases import UNIT, reloaded
from uqpop.models import Program

MODULI = {"steel": 210.0, "aluminium": 70.0, "titanium": 115.0}
INITIAL = {"load": UNIT, "metal": {"steel": 0.5, "aluminium": 0.3, "titanium": 0.2}}


def stretch(load, metal):
    return {"y": load / MODULI[metal]}


def test_a_function_gets_names_and_its_saved_surrogate_takes_them(tmp_path):
    surrogate = reloaded(uq.train(uq.Model(stretch, INITIAL, parallel=False)), tmp_path)
    found = surrogate(load=0.7, metal=["titanium", "steel"])["y"]
    assert found == pytest.approx([0.7 / 115, 0.7 / 210])
    assert surrogate.mean["y"] == pytest.approx((0.5 / 210 + 0.3 / 70 + 0.2 / 115) / 2)
    with pytest.raises(uq.UqpopError, match='Did you mean "aluminium"'):
        surrogate(load=0.5, metal="aluminum")
    with pytest.raises(uq.UqpopError, match='"metal" category "1"'):
        surrogate(load=0.5, metal=1)


def test_a_vectorised_function_gets_an_array_of_names_as_a_condition():
    def function(load, metal):
        return {"y": load * np.where(metal == "steel", 1, 3)}

    model = uq.Model(function, {"load": UNIT}, True, {"metal": ["steel", "aluminium"]})
    assert uq.train(model, 16)(load=0.5, metal="aluminium")["y"] == pytest.approx(1.5)


def test_a_program_reads_the_name_in_its_template():
    script = "import sys; open('outputs.json', 'w').write('{\"y\": %d}' % len(sys.argv[1]))"
    program = Program([sys.executable, "-c", script, "{{metal}}"], None, {"metal": list(MODULI)})
    assert program(metal="titanium")["y"] == 8


def test_a_table_names_its_categories_and_must_hold_them_all():
    table = pd.DataFrame({"load": np.linspace(0, 1, 30), "metal": list(MODULI) * 10})
    table["y"] = table["load"] / table["metal"].map(MODULI)
    assert uq.fit(table, INITIAL)(load=0.35, metal="aluminium")["y"] == pytest.approx(0.005)
    with pytest.raises(uq.UqpopError, match='No run has "metal" = "aluminium"'):
        uq.fit(table[table["metal"] != "aluminium"], INITIAL)
    with pytest.raises(uq.UqpopError, match=r'Row 0: .*"Steel"'):
        uq.fit(table.replace("steel", "Steel"), INITIAL)


@pytest.mark.parametrize("law", [["a", "a"], ["a", 1], ["a"], {"a": 1, "b": 0}, {"a": "1", "b": 1}])
def test_bad_categories_are_refused_by_name(law):
    with pytest.raises(uq.UqpopError, match='distribution of "metal"'):
        uq.Model(stretch, {"load": UNIT, "metal": law})
