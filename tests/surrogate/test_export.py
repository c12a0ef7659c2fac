import ctypes
import runpy
import shutil
import subprocess

import chaospy
import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import SQUARE, UNIT, draws, model_of

JOINT = stats.multivariate_normal([0, 1], [[1, 0.6], [0.6, 2]])


def curve(a, b):
    return np.exp(np.outer(a, [0.3, 1, 2, 0.5]) * b[:, None]).reshape(-1, 2, 2)


def metal(a, b):
    return np.sin(a) * np.where(b == "steel", 1, 3)


SURROGATES = {
    "log of a field": lambda: uq.train(model_of(curve, SQUARE), 12, method="omp", transform="log"),
    "kernel": lambda: uq.train(model_of(lambda a, b: np.abs(a - b), SQUARE), 24),
    "scores": lambda: uq.train(
        model_of(lambda a, b: np.log(a) + b**0.3, {"a": stats.lognorm(1), "b": stats.gamma(0.7)}),
        24,
        method="omp",
    ),
    "quantiles": lambda: uq.train(
        model_of(
            lambda a, b: np.arcsin(np.sqrt(a)) + stats.triang(0.3).cdf(b),
            {"a": stats.beta(0.5, 0.5), "b": stats.triang(0.3)},
        ),
        16,
        method="omp",
    ),
    "root": lambda: uq.train(
        uq.Model(lambda a, t: {"y": a * t**0.5}, {"a": UNIT}, True, {"t": UNIT}), 16
    ),
    "joint normal": lambda: uq.train(model_of(lambda a, b: a * b, {("a", "b"): JOINT}), 16),
    "copula": lambda: uq.train(
        model_of(
            lambda a, b: np.log(a) + b,
            {
                ("a", "b"): chaospy.Nataf(
                    chaospy.J(chaospy.LogNormal(), chaospy.Normal()), JOINT.cov
                )
            },
        ),
        16,
    ),
    "category": lambda: uq.train(model_of(metal, {"a": UNIT, "b": ["steel", "iron"]}), 16),
    "coarse": lambda: uq.train(
        model_of(lambda a: np.exp(a) + a, {"a": UNIT}),
        6,
        coarse=model_of(lambda a: np.exp(a), {"a": UNIT}),
    ),
}


def compiled(path):
    """The exported function, as a map from one point to its status and outputs."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O2", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, path, "-o", path.with_suffix(".so"), "-lm"], check=True)
    function = getattr(ctypes.CDLL(str(path.with_suffix(".so"))), f"uqpop_{path.stem}")

    def call(point, width=1):
        outputs = (ctypes.c_double * width)()
        return function((ctypes.c_double * len(point))(*point), outputs), list(outputs)

    return call


@pytest.mark.parametrize("name", SURROGATES)
def test_exported_code_gives_the_surrogates_values(name, tmp_path):
    surrogate = SURROGATES[name]()
    points = draws(surrogate, 60)
    expected = surrogate.evaluate(points)
    close = pytest.approx(expected, rel=0, abs=1e-12 * np.abs(expected).max())
    surrogate.export(tmp_path / "model.py")
    evaluate = runpy.run_path(tmp_path / "model.py")["evaluate"]
    assert np.array([np.ravel(evaluate(**surrogate.arguments(p))["y"]) for p in points]) == close
    surrogate.export(tmp_path / "model.c")
    call = compiled(tmp_path / "model.c")
    assert np.array([call(point, expected.shape[1])[1] for point in points]) == close


def test_exported_code_refuses_what_the_surrogate_refuses(tmp_path):
    surrogate = uq.train(model_of(lambda a, b: np.where(a > 0.85, np.nan, a + b), SQUARE), 64)
    surrogate.export(tmp_path / "model.py")
    evaluate = runpy.run_path(tmp_path / "model.py")["evaluate"]
    for a, message in (1.1, "outside its range"), (np.nan, "outside"), (0.95, "runs failed"):
        with pytest.raises(ValueError, match=message):
            evaluate(a=a, b=0.5)
    surrogate.export(tmp_path / "model.c")
    call, points = compiled(tmp_path / "model.c"), draws(surrogate, 200)
    assert [call(point)[0] == 0 for point in points] == surrogate.trusted(points).tolist()
    assert call([0.5, 2.0])[0] == 2
    assert np.isnan(call([0.95, 0.5])[1]).all()


def test_names_stay_harmless_and_the_comment_has_ranges_and_error(tmp_path):
    odd = 'x*/ "\'""" \\\n#error $name ??/\r\x00 é'
    model = uq.Model(
        lambda **x: {odd + "y": x[odd] * len(x["kind"])},
        {odd: stats.uniform(2, 3), "kind": [odd, "ab"]},
        units={odd: odd},
        parallel=False,
    )
    surrogate = uq.train(model, 12)
    for name in "model.py", "model.c":
        surrogate.export(tmp_path / name)
        text = (tmp_path / name).read_text("ascii")
        assert ": 2 to 5\n" in text
        assert "root mean square error" in text
    found = runpy.run_path(tmp_path / "model.py")["evaluate"](**{odd: 3, "kind": odd})
    assert found == pytest.approx({odd + "y": 3 * len(odd)})
    assert compiled(tmp_path / "model.c")([3.0, 1.0])[1] == pytest.approx([6])


def test_another_language_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(uq.UqpopError, match=r'".c" or ".py"'):
        uq.train(model_of(lambda a: a, {"a": UNIT}), 8).export(tmp_path / "model.f90")
    assert not list(tmp_path.iterdir())
