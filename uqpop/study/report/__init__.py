"""A study's report: the answer, whether to trust it, pictures, and how it was made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqpop.study import forecasting
from uqpop.study.content import digest
from uqpop.study.file import Study
from uqpop.study.state import Outcome


def report_path(study: Study) -> Path:
    """Where the report is saved."""
    return study.results / "report.html"


def report_digest(study: Study, outcomes: Mapping[str, Outcome]) -> str:
    """A digest of all that the report shows."""
    spec = study.spec
    names = [part.table for part in (spec.population, spec.individuals) if part]
    shown: list[Any] = [spec.title, study.path.name, names, list(outcomes)]
    validation = outcomes["validate"].text if "validate" in outcomes else None
    return digest(forecasting.forecast_digest(study), shown, validation)


def write_report(study: Study, outcomes: Mapping[str, Outcome]) -> Outcome:
    """Write the page, from the outcomes of the stages that are up to date."""
    from uqpop.study.report import answer, decision, pictures, population, provenance, trust
    from uqpop.study.report.page import write_page
    from uqpop.study.report.results import Results

    results = Results(study, outcomes)
    findings, decided = trust.findings(results), decision.content(results)
    doubts = [finding.subject for finding in findings if finding.sound is False]
    verdict = (
        f"Needs a look: {'; '.join(doubts).lower()}."
        if doubts
        else "No check raised a doubt about the calculation."
    )
    content = {
        "title": study.spec.title or f"Report of {study.path.name}",
        "headline": decided["headline"] if decided else answer.headline(results),
        "decision": decided,
        "doubts": doubts,
        "verdict": verdict,
        "answer": answer.content(results),
        "population": population.content(results),
        "trust": trust.content(results, findings),
        "pictures": pictures.figures(results),
        "provenance": provenance.rows(results),
    }
    write_page(report_path(study), content)
    return Outcome({"doubts": doubts}, verdict)
