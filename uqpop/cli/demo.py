"""The dog-bone example."""

from pathlib import Path

from uqpop import dogbone
from uqpop.cli.console import Console
from uqpop.inference import population_prior
from uqpop.plots import save_figure, three_panels


def show_demo(out: Console, picture: Path) -> None:
    """Print the prior, both posteriors and the gain, and save the paper's picture."""
    prior = population_prior(dogbone.surrogate(), dogbone.POPULATION)
    posterior = prior.infer(dogbone.DATA, dogbone.NOISE)
    out.tell(
        "A steel dog-bone. What are its Young's modulus E (Pa) and Poisson's ratio nu, given one\n"
        "noisy reading of its lateral displacement, and the axial displacement of others like it?"
    )
    results = {"prior": prior, "standard": posterior.standard, "posterior": posterior}
    for name, result in results.items():
        figures = {"mean": dict(result.mean), "sd": dict(result.sd), "kl": result.kl}
        out.tell(f"\n{result!r}", **{name: figures})
    gain = posterior.information_gain
    out.tell(
        f"\nThe population brings {gain:.1%} more information than ordinary Bayes (the paper: "
        "about 90%).",
        information_gain=gain,
    )
    save_figure(three_panels(posterior), picture)
    out.tell(f"Saved the picture in {picture}", picture=picture.absolute())
