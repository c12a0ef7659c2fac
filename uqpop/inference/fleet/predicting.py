"""Predictions at every row of every individual, given all that individual's readings."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uqpop.data.measurements import Measurements, padded
from uqpop.errors import UqpopError
from uqpop.inference.engine import answer
from uqpop.inference.fleet.question import Question, Results, statuses
from uqpop.inference.solving import IN_ALL
from uqpop.likelihood.samples import completed
from uqpop.likelihood.sites import Sites

# A row's prediction, with its noise and quantiles, costs as much as so many readings.
ROW_COST = 4


def predict_rows(
    question: Question, measurements: Measurements, advance: Callable[[int], None]
) -> Results:
    """A row of results for each row of the measurements, in their order."""
    model, offsets = question.density.model, measurements.row_offsets
    results = Results.blank(len(measurements.owner), len(question.header(question.predicted)))
    status, empty = np.full(len(measurements), "", object), np.isnan(measurements.settings)
    settings = np.where(empty, completed(model, {}), measurements.settings)
    request = replace(question.request, readings=max(IN_ALL[1], ROW_COST * len(measurements.owner)))
    for batch in answer(question.density, measurements, request):
        for who, refusal in batch.refusals.items():
            status[who] = str(refusal)
        most = int((offsets[batch.who + 1] - offsets[batch.who]).max())
        pending = [own for found in batch.answers for own in question.apart(found, most)]
        while pending:
            found = pending.pop()
            who = np.atleast_1d(found.who)
            lengths = offsets[who + 1] - offsets[who]
            steps, own = padded(np.r_[0, np.cumsum(lengths)])
            rows = steps - steps[:, :1] + offsets[who, None]
            sites = Sites.grid(question.columns, settings[rows], lengths)
            try:
                numbers = question.predictions(found, sites if np.ndim(found.who) else sites[0])
            except UqpopError as refusal:
                pending += found.singly() if np.ndim(found.who) else ()
                status[who] = str(refusal)
                continue
            results.numbers[rows[own]] = numbers.reshape(*rows.shape, -1)[own]
            status[who] = statuses(found.atypical)
        results.discounted += [(batch.who, batch.discounted)] * bool(len(batch.discounted.row))
        advance(len(batch.who))
    results.status[:] = status[measurements.owner]
    if len(blank := np.flatnonzero(empty.any(axis=1))):
        results.numbers[blank], results.status[blank] = np.nan, "A condition is empty. Fill it in."
    return results
