import pytest

import uqpop as uq


@pytest.fixture(scope="session")
def posterior():
    prior = uq.population_prior(uq.dogbone.surrogate(), uq.dogbone.POPULATION)
    return prior.infer(uq.dogbone.DATA, uq.dogbone.NOISE)
