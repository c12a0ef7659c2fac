import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from uqpop import UqpopError
from uqpop.data import cells, read_chunks, read_table
from uqpop.data.summaries import find_summaries

PARTS = pd.DataFrame(
    np.random.default_rng(0).normal([10, 250], [1, 30], (12, 2)).round(2),
    pd.Index([f"S{number}" for number in range(12)], name="id"),
    ["a", "b"],
)
NAMES = "Ann Bo Cy Di Ed Flo Gus Hal Ida Jo Kit Lu".split()  # noqa: SIM905


def line(label, values, digits=3):
    return ",".join([label, *(f"{value:.{digits}f}" for value in values)]) + "\n"


@pytest.mark.parametrize("identifier", ["id", None])
@pytest.mark.parametrize("index", [PARTS.index, NAMES], ids=["numbered", "named"])
@pytest.mark.parametrize(
    ("label", "statistic"),
    [
        ("Avg", "mean"),
        ("Mittelwert", "mean"),
        ("S12", "mean"),
        ("SD", "std"),
        ("σ", "std"),
        ("Min", "min"),
        ("最大", "max"),
        ("Zentralwert", "median"),
        ("Celkem", "sum"),
        ("Varianz", "var"),
    ],
)
def test_a_statistic_of_the_rows_above_is_refused_whatever_its_label(
    saved, identifier, index, label, statistic
):
    text = PARTS.set_axis(pd.Index(index, name="id")).to_csv() + line(label, PARTS.agg(statistic))
    with pytest.raises(UqpopError, match=f'row 14: "{label}" looks like a summary'):
        read_table(saved(text), ["a", "b"], identifier=identifier)
    assert len(read_table(saved(text), identifier=identifier, keep_summaries=True)) == 13


def test_a_mean_is_found_in_a_table_that_starts_in_column_b_and_with_no_label(saved):
    text = PARTS.to_csv() + line("Mean", PARTS.mean())
    for table in ("".join(f",{row}\n" for row in text.splitlines()), text.replace("Mean", "")):
        with pytest.raises(UqpopError, match=r"row 14: .* looks like a summary"):
            read_table(saved(table), ["a", "b"])


def faulty(path):
    table = read_table(path, ["a", "b"], identifier="id", repeats=True, faults="fault")
    return table.index[table["fault"] != ""].tolist()


def test_every_row_of_a_block_of_statistics_is_marked_and_no_individual(saved):
    rows = {"Ø": PARTS.mean(), "Schiefe": PARTS.skew(), "s": PARTS.std()}
    text = PARTS.to_csv() + "\n" + "".join(itertools.starmap(line, rows.items()))
    assert faulty(saved(text)) == list(rows)


def test_the_means_of_groups_and_a_mean_on_top_are_marked(saved):
    groups = [PARTS[:6], PARTS[6:]]
    text = "".join(g.to_csv(header=False) + line("Keskiarvo", g.mean()) for g in groups)
    assert faulty(saved("id,a,b\n" + text)) == ["Keskiarvo"] * 2
    on_top = line("Snitt", PARTS.mean()) + PARTS.to_csv(header=False)
    assert faulty(saved("id,a,b\n" + on_top)) == ["Snitt"]


def test_a_summary_is_found_across_the_pieces_of_a_table(saved, monkeypatch):
    monkeypatch.setattr(cells, "CELLS_PER_BLOCK", 15)
    path = saved(PARTS.to_csv() + line("Ø", PARTS.mean()))
    table = pd.concat(read_chunks(path, ["a", "b"], identifier="id", faults="fault"))
    assert table.index[table["fault"] != ""].tolist() == ["Ø"]


@pytest.mark.parametrize("label", ["Avg", "avg.", "Mittelwert", "Gesamt"])
def test_a_label_that_is_no_ones_name_marks_a_summary_that_is_out_of_date(saved, label):
    assert faulty(saved(PARTS.to_csv() + line(label, PARTS[:5].mean()))) == [label]


def test_individuals_called_max_and_min_are_kept(saved):
    assert faulty(saved(PARTS.to_csv() + "Max,10.31,244.1\nMin,9.52,270.8\n")) == []


def test_centre_points_repeats_and_closed_curves_are_data(saved):
    corners = np.array([*itertools.product([180e9, 210e9], [0.25, 0.35]), (195e9, 0.3)])
    design = pd.DataFrame(corners, columns=["E", "nu"]).eval("y = E / 7e9 + nu / 3")
    arch = pd.DataFrame({"y": np.sin(np.linspace(0, np.pi, 20)).round(12) + np.e})
    repeated = pd.concat([PARTS, PARTS.max().to_frame("S12").T]).rename_axis("id").reset_index()
    for table in design, arch, repeated:
        assert len(read_table(saved(table.to_csv(index=False)))) == len(table)


def test_random_tables_have_no_summary(saved):
    rng = np.random.default_rng(1)
    for trial in range(120):
        values = rng.normal(10, 1, (rng.integers(3, 13), rng.integers(1, 4))).round(trial % 5)
        index = pd.Index([PARTS.index, NAMES][trial % 2][: len(values)], name="id")
        path = saved(pd.DataFrame(values, index).add_prefix("y").to_csv())
        assert len(read_table(path, identifier="id")) == len(values)


def test_a_new_part_that_reads_zero_is_data(saved):
    for wear in np.random.default_rng(2).uniform(0.1, 0.9, (20, 12)).round(2):
        text = PARTS.assign(a=wear).to_csv() + "NEW,0,\n"
        assert faulty(saved(text)) == []


def test_a_last_part_with_an_unlike_name_is_seldom_taken_for_a_summary():
    rng, labels = np.random.default_rng(3), pa.array([*PARTS.index, "spare"])
    tables = rng.normal(1, 0.3, (400, 1, 13)).round(2)
    assert sum(bool(find_summaries(labels, list(table))) for table in tables) < 0.05 * 400
    tables[..., -1] = tables[..., :-1].mean(axis=-1).round(2)
    assert all(find_summaries(labels, list(table)) for table in tables)
