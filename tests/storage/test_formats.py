import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import uqpop as uq
from tests.storage.saved import figures, results
from uqpop.inference.records.kinds import KINDS

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
SAVED = [
    (folder, name, expected)
    for folder in FOLDERS
    for name, expected in json.loads((folder / "expected.json").read_text()).items()
]


@pytest.mark.parametrize(
    ("folder", "name", "expected"), SAVED, ids=[f"{each[0].name}-{each[1]}" for each in SAVED]
)
def test_a_saved_result_gives_its_figures_also_when_saved_again(folder, name, expected, tmp_path):
    model, (means, sds) = results()[name][1], np.transpose(expected)
    result = uq.load(folder / f"{name}.npz", model)
    result.save(tmp_path / "again.npz")
    found, again = figures(result), figures(uq.load(tmp_path / "again.npz", model))
    assert np.allclose(found, again, 1e-9, 1e-12)
    own = len(result.names)
    assert np.allclose(found[:own], expected[:own], 1e-9, 1e-12)
    # The rest is drawn afresh from about a thousand samples.
    assert (np.abs(np.transpose(found) - [means, sds]) < 0.12 * sds).all()
    assert str(uq.load(folder / f"{name}.npz").mean) == str(result.mean)


def test_the_stored_fields_are_all_that_each_kind_needs():
    passing = {"ModelError": {"widening", "surrogate"}, "Solution": {"peaks"}}
    for name, (kind, stored) in KINDS.items():
        own = {field.name for field in fields(kind) if field.init}
        assert set(stored.split()) == own - passing.get(name, set()), name
