"""Noise models in a study file's terms, such as `{kind = "relative", share = 0.05}`."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from uqpop.errors import UqpopError, quoted, require_known
from uqpop.likelihood import noise
from uqpop.likelihood.noise.independent import as_noise
from uqpop.study.distributions import distribution

KINDS: dict[str, Any] = {
    "relative": noise.Relative,
    "lognormal": noise.Lognormal,
    "biased": noise.Biased,
    "censored": noise.Censored,
}


def noise_models(section: Mapping[str, Any], title: str) -> dict[str, Any]:
    """A section's entries, with each table of terms made into its noise model."""
    found = {}
    for name, entry in section.items():
        try:
            found[name] = _noise(entry)
        except UqpopError as error:
            raise UqpopError(f"{title}.{name}: {error}") from None
    return found


def _noise(terms: Any) -> Any:
    if not isinstance(terms, dict):
        return terms
    if "kind" not in terms:
        if "distribution" not in terms:
            require_known(
                terms, ["kind", "distribution", "column", "low", "high", "mean", "sd"], "key"
            )
        return as_noise(distribution(terms))
    options = {key: value for key, value in terms.items() if key != "kind"}
    require_known([kind := str(terms["kind"]).lower()], [*KINDS, "unknown"], "kind of noise")
    if kind == "unknown":
        return noise.Unknown(distribution(options))
    keys = {field.name: field.default is MISSING for field in fields(KINDS[kind])}
    require_known(options, keys, "key")
    if missing := [key for key, required in keys.items() if required and key not in options]:
        raise UqpopError(f"It also needs {quoted(missing)}.")
    for key, value in options.items():
        if isinstance(value, dict):
            options[key] = _noise(value) if key == "noise" else distribution(value)
    return KINDS[kind](**options)
