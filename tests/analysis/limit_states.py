"""The usual benchmarks of structural reliability. Each fails where "g" is negative."""

import numpy as np
from scipy import integrate, stats


def linear(**inputs):
    return {"g": 5 - sum(inputs.values()) / np.sqrt(len(inputs))}


def four_branches(x, y):
    bowl, across, root = 3 + 0.1 * (x - y) ** 2, (x + y) / np.sqrt(2), 6 / np.sqrt(2)
    return {"g": np.minimum(bowl - np.abs(across), root - np.abs(x - y))}


def oscillator(mass, first, second, reach, force, duration):
    stiffness = first + second
    swing = 2 * force / stiffness * np.sin(np.sqrt(stiffness / mass) * duration / 2)
    return {"g": 3 * reach - np.abs(swing)}


def _oscillator_inputs(force):
    moments = [(1, 0.05), (1, 0.1), (0.1, 0.01), (0.5, 0.05), force, (1, 0.2)]
    names = "mass", "first", "second", "reach", "force", "duration"
    return {name: stats.norm(*own) for name, own in zip(names, moments, strict=True)}


def _oscillator_probability(force):
    """Given the other four, `reach` and `force` enter linearly, which leaves a smooth integral."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(32)
    mass, stiffness, duration = np.meshgrid(
        1 + 0.05 * nodes, 1.1 + np.hypot(0.1, 0.01) * nodes, 1 + 0.2 * nodes
    )
    gain = np.abs(2 / stiffness * np.sin(np.sqrt(stiffness.clip(1e-9) / mass) * duration / 2))
    chances = stats.norm.sf((1.5 - gain * force[0]) / np.hypot(0.15, gain * force[1]))
    return np.einsum("ijk,i,j,k", chances, *[weights / weights.sum()] * 3)


def _four_branches_probability():
    inner = integrate.quad(lambda v: stats.norm.pdf(v) * 2 * stats.norm.sf(3 + 0.2 * v * v), -3, 3)
    return inner[0] + 2 * stats.norm.sf(3)


# The function, its inputs, and the probability by closed form or quadrature.
CASES = {
    "linear, 100 inputs": (linear, {f"x{i}": stats.norm() for i in range(100)}, stats.norm.sf(5)),
    "four branches": (
        four_branches,
        dict.fromkeys("xy", stats.norm()),
        _four_branches_probability(),
    ),
    "oscillator": (oscillator, _oscillator_inputs((1, 0.2)), _oscillator_probability((1, 0.2))),
    "rare oscillator": (
        oscillator,
        _oscillator_inputs((0.45, 0.075)),
        _oscillator_probability((0.45, 0.075)),
    ),
}
