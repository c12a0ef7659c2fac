"""What is known of an individual, and how it moves the prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.population.fleets import LINE, LOTS, assert_same, lines, prior_of

NAMES = ["lot", "weight"]


@pytest.fixture(scope="module")
def prior():
    return prior_of(LINE, lines(300, lot=1, weight=0.02)[0], covariates=NAMES)


def test_a_prior_given_covariates_is_that_of_such_individuals(prior):
    own = prior.given(lot="west", weight=80)
    assert [own.mean["a"], own.mean["b"]] == pytest.approx([1.4, 0.7], abs=0.06)
    assert [own.sd["a"], own.sd["b"]] == pytest.approx([0.3, 0.1], rel=0.12)


def test_a_covariate_that_is_left_out_is_averaged_over(prior):
    assert prior.given(weight=70).sd["a"] == pytest.approx(np.hypot(0.3, 0.327), rel=0.08)
    assert prior.given(lot="west", weight=np.nan).sd["b"] == pytest.approx(0.224, rel=0.1)


def test_what_the_table_did_not_cover_gets_a_wider_prior(prior):
    assert prior.given(lot="east").sd["a"] > prior.sd["a"]
    assert prior.given(weight=200).sd["b"] > 5 * prior.given(weight=80).sd["b"]


@pytest.mark.parametrize("shape", [lambda x: x**2 / 8, lambda x: 1.0 * (x == 1)])
def test_a_number_whose_effect_is_no_straight_line_is_followed(shape, tmp_path):
    table = lines(300)[0]
    table["year"] = 2020 + table.index % 7 - 3
    table["y"] += shape(table["year"] - 2020)
    prior_of(LINE, table, covariates=["year", "weight"]).save(tmp_path / "prior.npz")
    prior = uq.load(tmp_path / "prior.npz", LINE)
    for step in -3, 0, 1:
        own = prior.given(year=2020 + step)
        assert own.mean["a"] == pytest.approx(1 + shape(step), abs=0.15)
        assert own.sd["a"] == pytest.approx(0.3, rel=0.15)
    last, beyond = prior.given(year=2023), prior.given(year=2024)
    assert beyond.sd["a"] > 0.4
    assert beyond.mean["a"] == pytest.approx(last.mean["a"], abs=0.15)
    assert len(prior.effects) == 4
    means = [prior.given(year=year).mean["a"] for year in range(2017, 2024)]
    assert prior.given(weight=70).sd["a"] == pytest.approx(np.hypot(0.3, np.std(means)), rel=0.1)


def test_two_categories_that_matter_only_together_are_followed():
    table, people = lines(240)
    for frame, column in (table, "y"), (people, "a"):
        frame["plant"] = np.where(frame.index % 4, "old", "new")
        frame[column] += (frame["plant"] == "new") & (frame["lot"] == "west")
    prior = prior_of(LINE, table, covariates=["plant", "lot"])
    for (plant, lot), mean in people.groupby(["plant", "lot"])["a"].mean().items():
        assert prior.given(plant=plant, lot=lot).mean["a"] == pytest.approx(mean, abs=0.07)
    west = people.loc[people["lot"] == "west", "a"]
    assert prior.given(lot="west").mean["a"] == pytest.approx(west.mean(), abs=0.07)
    for lot, sd in people.groupby("lot")["a"].std().items():
        assert prior.given(lot=lot).sd["a"] == pytest.approx(sd, rel=0.15)
    assert prior.given(plant="new", lot="east").sd["a"] > 0.4


def test_a_pair_of_categories_that_the_table_lacks_gets_a_wider_prior():
    table = lines(270)[0]
    table["plant"] = np.array(["old", "middle", "new"])[table.index // 3 % 3]
    table["y"] += (table["plant"] == "new") & (table["lot"] == "west")
    table = table[(table["plant"] != "old") | (table["lot"] != "north")]
    prior = prior_of(LINE, table, covariates=["plant", "lot"])
    seen, unseen = (prior.given(plant="old", lot=lot) for lot in ("west", "north"))
    assert unseen.sd["a"] > 1.5 * seen.sd["a"]
    assert unseen.mean["a"] == pytest.approx(1, abs=unseen.sd["a"])


@pytest.mark.parametrize("known", [[1, 2, 3], [1]])
def test_empty_covariates_in_the_population_do_not_pass_for_spread(known):
    table = lines(200, weight=0.05)[0]
    table["weight"] = table["weight"].where(np.isin(table.index % 4, known))
    own = prior_of(LINE, table, covariates=NAMES).given(weight=80)
    assert own.mean["b"] == pytest.approx(1, abs=0.04)
    assert own.sd["b"] == pytest.approx(0.1, rel=0.2)


def test_effects_are_those_of_least_squares_on_the_true_parameters():
    table, people = lines(60, noise=0.01, lot=1, weight=0.004)
    effects = prior_of(LINE, table, covariates=NAMES).effects
    effects = effects.set_index(["parameter", "covariate", "level"]).sort_index()
    line, lots = stats.linregress(people["weight"], people["b"]), people.groupby("lot")["a"]
    sd = np.sqrt(lots.var().mean() * (1 / 20 - 1 / 60))
    wanted = {("a", "lot", lot): (lots.mean()[lot] - people["a"].mean(), sd) for lot in LOTS}
    for key, (effect, sd) in (wanted | {("b", "weight", ""): (line.slope, line.stderr)}).items():
        assert effects.loc[key, "effect"] == pytest.approx(effect, abs=0.3 * sd)
        assert effects.loc[key, "sd"] == pytest.approx(sd, rel=0.1)


def test_ten_useless_covariates_cost_next_to_nothing():
    useless, new, losses = [f"c{i}" for i in range(10)], lines(200, 99, useless=10)[0], []
    new = new[~new.index.duplicated()]
    for table in (lines(30, seed, useless=10)[0] for seed in range(4)):
        for covariates in (), useless:
            prior = prior_of(LINE, table, covariates=covariates)
            rows = prior.predict_fleet(new.assign(y=np.nan), outputs="y", predict_noise=prior.noise)
            z = (new["y"] - rows["y_mean"]) / rows["y_sd"]
            crps = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
            losses.append((rows["y_sd"] * crps).mean())
    assert sum(losses[1::2]) < 1.03 * sum(losses[::2])


def test_a_saved_prior_keeps_its_covariates_and_noise(prior, tmp_path):
    posterior = prior.infer({"y": 2.0}, conditions={"t": 1}, covariates={"lot": "west"})
    for thing in prior, posterior:
        thing.save(tmp_path / "saved.npz")
        loaded = uq.load(tmp_path / "saved.npz", LINE)
        assert loaded.noise == prior.noise
        assert loaded.effects.equals(prior.effects)
        assert_same(loaded.given(weight=80), thing.given(weight=80), 1e-9)


def test_a_file_gives_what_its_table_does(prior, tmp_path):
    fleet = lines(12, 5, lot=1)[0]
    fleet.to_csv(tmp_path / "in.csv")
    uq.infer_file(prior, tmp_path / "in.csv", tmp_path / "out.csv", identifier="part")
    found = pd.read_csv(tmp_path / "out.csv")["a_mean"]
    assert found.tolist() == pytest.approx(prior.infer_fleet(fleet)["a_mean"].tolist(), rel=1e-6)
    fleet.sample(frac=1, random_state=0).to_csv(tmp_path / "in.csv")
    with pytest.raises(uq.UqpopError, match="Sort the file"):
        uq.infer_file(prior, tmp_path / "in.csv", tmp_path / "out.csv", identifier="part")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("weight", 1.0, 'Individual 0 .* "weight" changes within'),
        ("lot", "west", 'Individual 0 .* "lot" changes within'),
    ],
)
def test_a_covariate_that_changes_within_an_individual_is_refused(column, value, message):
    table = lines(30)[0]
    table.iloc[1, table.columns.get_loc(column)] = value
    with pytest.raises(uq.UqpopError, match=message):
        prior_of(LINE, table, covariates=NAMES)


@pytest.mark.parametrize("spelling", ["North", "nroth", "northh"])
def test_another_spelling_of_a_category_is_refused(spelling, prior):
    table = lines(30)[0]
    table.loc[3, "lot"] = spelling
    with pytest.raises(uq.UqpopError, match=f'Individual 3: .*"lot" is "{spelling}".*"north"'):
        prior_of(LINE, table, covariates=NAMES)
    assert '"north"' in prior.infer_fleet(table)["status"][3]


@pytest.mark.parametrize("spelt", [lambda dates: dates, lambda dates: dates.strftime("%Y-%m-%d")])
def test_a_date_counts_as_a_number_of_days(spelt):
    table = lines(60)[0]
    days = table.index * 15
    table["y"] += days / 500
    dates = spelt(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    dated, counted = (
        prior_of(LINE, table.assign(built=c), covariates=["built"]) for c in (dates, days)
    )
    assert dated.effects["effect"].to_numpy() == pytest.approx(counted.effects["effect"], rel=1e-4)
    for date in "2022-01-01", pd.Timestamp("2022"):
        assert dated.given(built=date).mean["a"] == pytest.approx(1 + 731 / 500, abs=0.15)


def test_a_lot_implies_its_supplier_and_a_new_lot_does_not():
    table = lines(120)[0]
    table = table.assign(lot=[f"L{i // 10}" for i in table.index], early=table.index < 60)
    table["y"] += 2 * table["early"]
    prior = prior_of(LINE, table, covariates=["lot", "early"])
    assert_same(prior.given(lot="L0"), prior.given(lot="L0", early=True), 0.01)
    assert prior.given(lot="new").sd["a"] == pytest.approx(np.hypot(1, 0.3), rel=0.15)


@pytest.mark.parametrize("label", ["2024-0{}-05", "20240105-0{}", "2024-W0{}"])
def test_lots_that_are_named_by_their_dates_keep_their_own_effects(label):
    table = lines(60)[0]
    table["lot"] = [label.format(1 + part // 10) for part in table.index]
    table["y"] += 2 * (table.index // 10 % 2)
    prior = prior_of(LINE, table, covariates=["lot"])
    means = [prior.given(lot=label.format(lot)).mean["a"] for lot in (2, 3)]
    assert means == pytest.approx([3, 1], abs=0.3)


KINDS = {
    "days": lambda part: pd.Timestamp("2020-01-01") + pd.to_timedelta(part * 15, "D"),
    "lots": lambda part: pd.Timestamp("2020-01-01") + pd.to_timedelta(part // 20 * 30, "D"),
    "flags": lambda part: part >= 20,
    "grades": lambda part: np.where(part >= 20, "8.8", "10.9"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_covariate_means_the_same_from_any_kind_of_file(kind, tmp_path):
    table = lines(60)[0][["t", "y"]]
    table = table.assign(c=KINDS[kind](table.index), y=table["y"] + table.index // 20)
    table = table.rename(index="P{}".format)
    prior_of(LINE, table, covariates=["c"]).save(tmp_path / "prior.npz")
    prior, new = uq.load(tmp_path / "prior.npz", LINE), table.loc[["P3", "P50"]]
    first = ~new.index.duplicated()
    new[first].to_csv(tmp_path / "new.csv")
    new[first].to_excel(tmp_path / "new.xlsx")
    new[first].to_parquet(tmp_path / "new.parquet")
    wanted, whole = prior.infer_fleet(new[first]), prior.infer_fleet(new)
    for path in tmp_path.glob("new.*"):
        uq.infer_file(prior, path, tmp_path / "found.csv", identifier="part")
        found = pd.read_csv(tmp_path / "found.csv")
        assert found["a_mean"].tolist() == pytest.approx(wanted["a_mean"].tolist(), abs=1e-3)
        fleet = uq.Fleet(prior, new[~first]).update(uq.read_table(path, identifier="part"))
        assert fleet.results["a_mean"].tolist() == pytest.approx(whole["a_mean"].tolist(), abs=1e-3)


@pytest.mark.parametrize(("kind", "other"), [("lots", "31.01.2020"), ("flags", "yes")])
def test_a_date_or_a_flag_in_another_spelling_is_no_new_category(kind, other):
    table = lines(60)[0]
    prior = prior_of(LINE, table.assign(c=KINDS[kind](table.index)), covariates=["c"])
    with pytest.raises(uq.UqpopError, match="Spell them alike"):
        prior.given(c=other)
