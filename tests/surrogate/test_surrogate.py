import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import SQUARE, UNIT, draws, model_of, reloaded
from uqpop.files import read_archive, write_archive

INITIAL = {"a": stats.lognorm(0.3), "b": stats.beta(2, 3)}


def curve(a, b, dose):
    return dose[:, None] * np.exp(-np.outer(a, [0.1, 0.5, 1])) + b[:, None]


MODEL = model_of(curve, INITIAL, conditions={"dose": stats.uniform(1, 2)}, units={"y": "mg/l"})


@pytest.mark.parametrize(
    "options",
    [{"transform": "log"}, {"method": "gaussian_process"}, {"method": "omp", "coarse": MODEL}],
)
def test_a_saved_surrogate_comes_back_whole(tmp_path, options):
    surrogate = uq.train(MODEL, 10, tolerance=0.1, seed=4, **options)
    loaded, points, columns = reloaded(surrogate, tmp_path), draws(MODEL, 50), np.arange(3)
    assert np.array_equal(loaded.evaluate(points), surrogate.evaluate(points))
    assert np.array_equal(loaded.error_covariance(columns), surrogate.error_covariance(columns))
    assert loaded.held_out("y").equals(surrogate.held_out("y"))
    assert (loaded.conditions.names, loaded.units) == (("dose",), {"y": "mg/l"})
    assert loaded.provenance == surrogate.provenance
    assert (loaded.provenance["seed"], repr(loaded)) == (4, repr(surrogate))


def test_a_file_saved_in_format_1_still_gives_its_models_values():
    # It holds a Gaussian process that corrects a coarse expansion, with failures above a = 0.9.
    path = Path(__file__).with_name("format-1.npz")
    loaded = read_archive(path, {"surrogate": uq.Surrogate.from_record})
    outputs = loaded(a=0.4, b=1.5)
    assert outputs["p"] == pytest.approx(np.exp(0.6), rel=1e-3)
    assert outputs["u"] == pytest.approx([np.sin(0.4), np.log(1.5)], rel=1e-2)
    assert loaded.trusted(np.array([[0.5, 1.0], [0.97, 1.0]])).tolist() == [True, False]
    assert (loaded.runs, len(loaded.held_out("p")) + len(loaded.failures)) == (40, 40)


def test_loading_and_evaluating_import_no_fitting_library(tmp_path):
    uq.train(MODEL, 12, method="omp").save(tmp_path / "one.npz")
    uq.train(MODEL, 6, method="gaussian_process").save(tmp_path / "two.npz")
    program = """
import sys, numpy, uqpop
from uqpop.files import read_archive
for name in ("one.npz", "two.npz"):
    loaded = read_archive(name, {"surrogate": uqpop.Surrogate.from_record})
    loaded.evaluate(loaded.inputs.from_scores(numpy.zeros((65536, 3))))
print(*sorted({"chaospy", "sklearn", "joblib", "numba", "matplotlib"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"")


def test_a_record_whose_parts_disagree_is_reported_as_damage(tmp_path):
    record = uq.train(model_of(lambda a, b: a * b, SQUARE)).to_record()
    core = record["outputs"][0]["response"]["core"]
    core["coefficients"] = core["coefficients"][:-1]
    write_archive(tmp_path / "broken.npz", "surrogate", record)
    with pytest.raises(uq.UqpopError, match="damaged"):
        read_archive(tmp_path / "broken.npz", {"surrogate": uq.Surrogate.from_record})


def test_a_call_is_answered_up_to_the_bounds_and_refused_past_them():
    initial = {"nu": stats.uniform(0.25, 0.1), "z": stats.norm(5, 2)}
    surrogate = uq.train(model_of(lambda nu, z: nu * z, initial))
    assert surrogate(nu=[0.25, 0.35], z=10)["y"] == pytest.approx([2.5, 3.5])
    with pytest.raises(uq.UqpopError, match=r'"nu" = 0.36 is outside .* 0.25 to 0.35'):
        surrogate(nu=0.36, z=5)
    with pytest.raises(uq.UqpopError, match=r'"z" = 30 is outside .* -7 to 17'):
        surrogate(nu=0.3, z=30)
    with pytest.raises(uq.UqpopError, match='"nu"'):
        surrogate(nu=np.nan, z=5)


def test_samplers_get_finite_values_at_the_farthest_scores():
    surrogate = uq.train(MODEL, 20, method="omp", transform="log")
    corners = 8.0 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    assert np.isfinite(surrogate.evaluate(surrogate.inputs.from_scores(corners)) ** 2).all()


def test_an_unknown_output_gets_the_nearest_name():
    surrogate = uq.train(uq.Model(lambda a: {"axial": a}, {"a": UNIT}, parallel=False))
    for ask in (surrogate.sobol, surrogate.held_out, surrogate.mean.__getitem__):
        with pytest.raises(uq.UqpopError, match='Did you mean "axial"'):
            ask("axail")
