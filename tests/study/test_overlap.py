import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.study import overlap, run_stage

VALUES = stats.norm(0.6, 0.3).ppf((np.arange(8) + 0.5) / 8).round(3)
ROWS = [f"s{i},{value},{value}\n" for i, value in enumerate(VALUES)]


def with_population(folder, rows, options='table = "others.csv"\nidentifier = "id"'):
    folder.write("others.csv", "id,p,y\n" + "".join(rows))
    options += '\noutputs = ["p"]\nsamples = 4096'
    return folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", options)


def test_a_member_gets_the_answer_that_it_would_get_as_a_stranger(folder):
    with_population(folder, ROWS).with_table("id,y\ns7,0.39\nnew,0.39\n")
    member, stranger = folder.results().b_mean
    assert "1 of the individuals is also in" in run_stage(folder.study, "infer").text
    folder.edit("samples", "leave_out = false\nsamples")
    assert folder.results().b_mean.tolist() == pytest.approx([stranger] * 2, abs=1e-3)
    folder.write("others.csv", "id,p,y\n" + "".join(ROWS[:7]))
    assert folder.results().b_mean["s7"] == pytest.approx(member, abs=1e-3)
    assert stranger - member > 0.005


def test_rows_of_one_file_are_members_without_an_identifier_and_go_in_groups(folder, monkeypatch):
    monkeypatch.setattr(overlap, "MOST_GROUPS", 4)
    with_population(folder, ROWS, 'table = "parts.csv"')
    folder.with_table("id,p,y\n" + "".join(ROWS), 'outputs = ["y"]')
    grouped = folder.results()
    assert grouped.index.tolist() == [f"s{i}" for i in range(8)]
    folder.write("others.csv", "id,p,y\n" + "".join(ROWS[:3] + ROWS[4:7]))
    folder.edit('"parts.csv"\noutputs = ["p"]', '"others.csv"\noutputs = ["p"]')
    assert folder.results().b_mean.iloc[[3, 7]].tolist() == pytest.approx(
        grouped.b_mean.iloc[[3, 7]].tolist(), abs=1e-3
    )


def test_a_population_too_small_to_spare_a_row_is_refused_with_the_remedy(folder):
    with_population(folder, ROWS[2:7]).with_table("id,y\ns3,0.39\n")
    with pytest.raises(UqpopError, match=r'"s3" left out.*leave_out = false'):
        folder.made()
