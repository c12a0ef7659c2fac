"""Every kind of thing that a saved prior or posterior holds, with its stored name and fields.

This table is the format. A change to it needs a new version, and a migration of the old one.
"""

from uqpop.data.measurements import Measurements, NoiseGroup
from uqpop.inference.methods import Solution
from uqpop.likelihood import noise
from uqpop.likelihood.learned_error import Basis, Interpolation, LearnedError
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.tabulated_error import TabulatedError
from uqpop.likelihood.trend import Trend
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.inversion.atoms import WithAtoms
from uqpop.population.inversion.check import Check
from uqpop.population.inversion.flattening import Flattening, Step
from uqpop.population.inversion.kde import Grid
from uqpop.population.inversion.marginal import Curve, Marginal
from uqpop.population.inversion.probe import Probe, SiteProbe
from uqpop.population.inversion.ratio import MixtureRatio, Ratio, Term
from uqpop.population.inversion.tilt import Tilt
from uqpop.population.pullback.projection import Fence
from uqpop.population.reading.covariates import Coding, Covariate
from uqpop.population.reading.departures import Bend, Interaction
from uqpop.population.reading.findings import Findings
from uqpop.sampling.approximation import Approximation
from uqpop.sampling.chains import Trace
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.target import WeightedSample

_SAMPLE = "scores weights log_tilt log_evidence log_evidence_error efficiency"

KINDS: dict[str, tuple[type, str]] = {
    # The ratio
    "Ratio": (Ratio, "probe centre whitener terms flattening offset ceiling"),
    "MixtureRatio": (MixtureRatio, "mixture setting"),
    "Probe": (Probe, "model columns setting"),
    "SiteProbe": (SiteProbe, "model columns setting settings"),
    "Term": (Term, "factor feature columns power"),
    "Mixture": (Mixture, "weights means covariances"),
    "Curve": (Curve, "knots values closed"),
    "Marginal": (Marginal, "values scores"),
    "Flattening": (Flattening, "centre scale marginals steps"),
    "Step": (Step, "in_scores degree coefficients residual"),
    "Grid": (Grid, "origin to_cells density"),
    "Tilt": (Tilt, "marginals coefficients"),
    "WithAtoms": (WithAtoms, "atoms values rest"),
    "Fence": (Fence, "probe inverted centre scale radius"),
    # What else the population showed
    "Check": (
        Check,
        "outputs observed updated predicted misplaced unreachable effective_size estimator "
        "mean_ratio",
    ),
    "Findings": (Findings, "noise learned outliers count clocks unused copies"),
    "PopulationLaw": (
        PopulationLaw,
        "coding mixture maps effects covariance estimates between codes shared mean_draws "
        "spread_draws scatter",
    ),
    "Coding": (Coding, "covariates departures"),
    "Bend": (Bend, "code knots shapes variances"),
    "Interaction": (Interaction, "one other seen shapes variances"),
    "Covariate": (Covariate, "name levels centre scale ends dated"),
    "ModelError": (ModelError, "model learned covariates around"),
    "LearnedError": (
        LearnedError,
        "model count basis mean effects drifts steady trend slopes loadings common size beyond "
        "variance unstated link",
    ),
    "TabulatedError": (
        TabulatedError,
        "model count anchors covered mean loadings trend slopes variance unstated",
    ),
    "Basis": (Basis, "shapes along"),
    "Interpolation": (Interpolation, "marks anchors length"),
    "Trend": (Trend, "uniform centre whitener degree basis"),
    # An individual's readings and posterior
    "Measurements": (
        Measurements,
        "faults owner settings origin row column low high group sd repeat noises covariates",
    ),
    "NoiseGroup": (NoiseGroup, "name noise own"),
    "Solution": (Solution, "samples weighted method approximation"),
    "WeightedSample": (WeightedSample, _SAMPLE),
    "Trace": (Trace, f"{_SAMPLE} chains"),
    "Approximation": (Approximation, "description mean_error sd_error divergence log_evidence"),
    # Noise
    "Additive": (noise.Additive, "law"),
    "Autocorrelated": (noise.Autocorrelated, "sd length along"),
    "Biased": (noise.Biased, "noise bias gain sensor"),
    "Censored": (noise.Censored, "noise low high"),
    "Conjugate": (noise.Conjugate, "sd freedom"),
    "Correlated": (noise.Correlated, "covariance"),
    "Embedded": (noise.Embedded, "noise parameters"),
    "KennedyOHagan": (noise.KennedyOHagan, "noise sd length along"),
    "Lognormal": (noise.Lognormal, "sd"),
    "Normal": (noise.Normal, "sd"),
    "Relative": (noise.Relative, "share floor"),
    "Simulated": (noise.Simulated, ""),
    "Student": (noise.Student, "sd freedom share"),
    "Unknown": (noise.Unknown, "distribution"),
}
