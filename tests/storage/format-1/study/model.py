"""A steel bar in tension. Put your own solver here."""


def bar(E: float, nu: float) -> dict[str, float]:
    """One keyword for each parameter in; a number, or an array for a curve, for each output."""
    return {"axial": 5.46e7 / E, "lateral": 8.2e6 * nu / E}
