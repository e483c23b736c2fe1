"""`cluster` and `select_variables`, on tables whose groups are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.mixture.grouping.one_population import one_peak
from mssr_stats.mixture.grouping.reading import useless_columns
from mssr_stats.mixture.grouping.vote import adjusted_rand
from mssr_stats.report import series_style

WINE = load_wine(as_frame=True)
MEASURES = WINE.data[["alcohol", "flavanoids", "color_intensity", "proline"]].copy()
MEASURES.iloc[5] = np.nan
POPULATIONS = {
    "lognormal": lambda z, rng: np.exp(z),
    "t3": lambda z, rng: z / np.sqrt(rng.chisquare(3, (len(z), 1)) / 3),
    "uniform": lambda z, rng: stats.norm.cdf(z),
    "Poisson": lambda z, rng: stats.poisson(2).ppf(stats.norm.cdf(z)),
    "zeros": lambda z, rng: np.exp(z / 2) * (rng.random(z.shape) > 0.3),
    "clipped": lambda z, rng: np.minimum(z, 0.8),
    "five-point": lambda z, rng: np.clip(np.round(3.6 + 1.1 * z), 1, 5),
}


def normal(n, d=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal(np.zeros(d), (1 + np.eye(d)) / 2, n), rng


def three(n=150, d=2):
    labels = np.arange(n) % 3
    return pd.DataFrame(normal(n, d)[0] + 8 * np.eye(3, d)[labels]).add_prefix("x"), labels


@pytest.fixture(scope="module")
def wines():
    return ms.cluster("~ .", MEASURES)


@pytest.mark.parametrize("name", POPULATIONS)
def test_one_population_is_one_group_and_three_are_three(name):
    values, labels = POPULATIONS[name](*normal(300)), np.arange(300) % 3
    one = ms.cluster("~ .", values)
    assert one.n_groups == 1 and "There is one group" in one.summary()
    apart = ms.cluster("~ .", values + np.ceil(9 * values.std()) * np.eye(3, 2)[labels])
    assert apart.n_groups == 3 and adjusted_rand_score(labels, apart.labels) > 0.9


def test_overlapping_gaussians_are_counted_as_sbc_counts_them():
    groups = ms.cluster("~ x1 + x2", ms.datasets.four_groups())
    assert groups.n_groups == 4


def test_wines_are_their_cultivars(wines):
    known = wines.labels.notna()
    assert wines.n_groups == 3 and known.sum() == 177
    assert adjusted_rand_score(WINE.target[known], wines.labels[known]) > 0.75
    assert wines.labels.index.equals(MEASURES.index)
    assert (wines.sizes["stability"] > 0.8).all() and wines.sizes["size"].is_monotonic_decreasing
    assert wines.answers["n_groups"].iloc[0] == 3 and len(wines.answers) > 2
    assert wines.selection.best().loglik_ == wines.model.loglik_


def test_the_vote_draws_better_boundaries_than_the_best_score():
    values = WINE.data[["alcohol", "malic_acid", "flavanoids", "hue"]]
    groups = ms.cluster("~ .", values)
    assert adjusted_rand_score(WINE.target, groups.labels) > 0.8  # the best score has 0.70
    assert groups.answers["support"].iloc[0] == groups.answers["support"].max()


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 4)), min_size=6, max_size=30))
def test_the_votes_index_is_scikit_learns(pairs):
    first, second = np.array([*pairs, (0, 0), (1, 1), (1, 1)]).T
    found = adjusted_rand([second, first], [first, second])
    index = adjusted_rand_score(first, second)
    assert found == pytest.approx(np.array([[index, 1], [1, index]]))


def test_profiles_are_the_groups_own_medians_and_cliffs_delta(wines):
    name = MEASURES.columns[0]
    row = wines.profiles.query("group == 1 and variable == @name").iloc[0]
    values, labels = MEASURES[name], wines.labels.fillna(-1)
    own, others = values[labels == 1], values[(labels >= 0) & (labels != 1)]
    assert [row["low"], row["value"], row["high"]] == pytest.approx(own.quantile([0.25, 0.5, 0.75]))
    delta = 2 * stats.mannwhitneyu(own, others).statistic / len(own) / len(others) - 1
    assert (row["others"], row["contrast"]) == pytest.approx((others.median(), delta))


def test_neither_units_nor_the_order_of_the_rows_change_a_group(wines):
    changed = (MEASURES * [25.4, 0.1, 1.8, 1e-3] + [0, 7, 32, 0]).sample(frac=1, random_state=0)
    again = ms.cluster("~ .", changed, n_jobs=1)
    pd.testing.assert_series_equal(again.labels.sort_index(), wines.labels)


def test_copied_rows_count_once():
    values = np.repeat(normal(150)[0].round(1), 3, axis=0)
    groups = ms.cluster("~ .", values)
    assert groups.n_groups == 1 and len(groups.labels) == 450
    assert "300 further rows copy" in groups.summary()


def test_weights_are_repeated_rows():
    long = (three(400)[0] / 2).round()
    short = long.value_counts().rename("n").reset_index()
    groups, same = ms.cluster("~ .", short, weights="n"), ms.cluster("~ .", long)
    assert groups.n_groups == 3 and groups.labels.index.equals(short.index)
    pd.testing.assert_frame_equal(groups.sizes, same.sizes)
    pd.testing.assert_frame_equal(groups.profiles, same.profiles)
    assert "weights='n'" in groups.call
    with pytest.raises(ValueError, match="whole numbers"):
        ms.cluster("~ .", short, weights=short["n"] / 7)


def test_gross_outliers_get_minus_one():
    data = three(300)[0]
    data.iloc[:3] = [[40, 30], [-25, 10], [4, -30]]
    groups = ms.cluster("~ .", data)
    assert groups.n_groups == 3 and groups.outliers.tolist() == [0, 1, 2]
    assert groups.predict(pd.DataFrame({"x0": [8.0, 90.0], "x1": [0.0, 0.0]})).tolist()[1] == -1


def test_the_short_tail_of_a_skewed_column_holds_no_outliers():
    values = np.random.default_rng(4).lognormal(size=(200, 1))
    values[0] = 1000
    assert ms.cluster("~ .", values).outliers.tolist() == [0]


def test_the_dot_takes_categories_keeps_gaps_and_passes_over_the_useless():
    data, labels = three()
    data["kind"] = np.where(labels == 0, "a", "b")
    data["x2"] = normal(150, 1, seed=1)[0]
    data = data.assign(total=data.x2 + data.x1, same=1, no=np.arange(150)[::-1] + 1000)
    data["patientID"] = np.arange(150) // 2 * 977
    data.loc[5::30, "x0"] = -999
    data.loc[::10, "x1"] = np.nan
    groups = ms.cluster("~ .", data)
    assert groups.data_.design.used == ["x0", "x1", "kind", "x2"]
    assert groups.n_groups == 3 and groups.labels.notna().all()
    assert "-999" in groups.summary()
    assert "total (a linear function of other columns)" in groups.summary()
    assert groups.profiles.query("level == 'a'")["value"].max() == 1


def test_a_total_is_passed_over_though_it_is_rounded_or_has_slips():
    data = pd.DataFrame(normal(200, 3)[0], columns=["a", "b", "c"])
    data["rounded"], data["slips"] = data.a + data.b, data.b - data.c
    data["echo"] = data.a + 0.05 * normal(200, 1, seed=1)[0][:, 0]
    data.loc[:2, "slips"] += 1
    assert list(useless_columns(data.round(3))) == ["rounded", "slips"]


def test_no_group_consists_of_drawn_values():
    entry, stay = np.random.default_rng(0).normal([900, 110], 60, (300, 2)).round().T
    stay = stay.clip(0, 137)  # values at the ceiling are drawn, and then leave the exact relation
    data = pd.DataFrame({"entry": entry, "exit": entry + stay + (entry % 9 == 0), "stay": stay})
    assert ms.cluster("~ entry + exit + stay", data).sizes["size"].min() >= 6


def test_categories_alone_are_latent_classes():
    groups = ms.cluster("~ .", ms.datasets.load("carcinoma"))
    assert groups.n_groups == 3  # as in Agresti's analysis
    assert groups.plot().axes[0].get_title().startswith("Medians and shares")


def test_a_table_with_more_columns_than_rows():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    values = rng.normal(size=(60, 250))
    assert ms.cluster("~ .", values).n_groups == 1
    values[:, :40] += rng.normal(0, 1.5, (3, 40))[labels]
    groups = ms.cluster("~ .", values)
    assert adjusted_rand_score(labels, groups.labels) == 1
    assert groups.model.factors is not None


def test_groups_along_a_minor_component_of_a_wide_table():
    rng, labels = np.random.default_rng(0), np.arange(450) % 2
    values = rng.normal(size=(450, 41))
    values[:, 0] = 0.04 * values[:, 0] + 0.4 * labels  # less variance than any other direction
    groups = ms.cluster("~ .", values @ stats.ortho_group.rvs(41, random_state=0))
    assert adjusted_rand_score(labels, groups.labels) > 0.95


def test_twelve_groups_have_twelve_colours_and_the_plots_name_what_they_show():
    rng, labels = np.random.default_rng(0), np.arange(480) % 12
    values = rng.normal(size=(480, 7))
    values[:, 5:] += 9 * np.c_[labels % 4, labels // 4]
    assert len({series_style(k)["color"] for k in range(12)}) == 12
    figure = ms.MixtureModel(12, "EEI", init=labels).fit(values).plot()
    assert figure.get_suptitle() == "The 5 of 7 variables that separate best"
    assert {ax.get_xlabel() for ax in figure.axes[-5:-3]} == {"x6", "x7"}
    assert ms.cluster("~ x6 + x7", values).n_groups == 12


def test_a_runner_up_can_be_asked_for():
    groups = ms.cluster("~ .", three()[0], n_groups=2)
    assert groups.n_groups == 2 and "3 would be found otherwise" in groups.summary()


def test_it_saves_without_its_rows_and_pickles_with_them(wines, tmp_path):
    loaded = ms.load(wines.save(tmp_path / "groups.mssr"))
    pd.testing.assert_frame_equal(loaded.augment(MEASURES), wines.augment(MEASURES))
    pd.testing.assert_frame_equal(loaded.profiles, wines.profiles)
    assert "There are 3 groups" in loaded.summary()
    with pytest.raises(ValueError, match="predict"):
        _ = loaded.labels
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(wines)).labels, wines.labels)


def test_the_command_writes_labels_a_report_and_a_model_for_predict(tmp_path, capsys):
    data, paths = three(d=3)[0], {}
    data.insert(0, "name", [f"00{i}" for i in range(150)])
    data.to_csv(source := tmp_path / "in.csv", index=False)
    for option, name in (("--labels", "rows.csv"), ("--report", "r.html"), ("--save", "m.mssr")):
        paths[option] = str(tmp_path / name)
    words = [word for pair in paths.items() for word in pair]
    assert main(["cluster", str(source), "~ . - name", *words]) == 0
    assert "There are 3 groups" in capsys.readouterr().out
    assert main(["predict", paths["--save"], str(source), "--out", str(tmp_path / "new.csv")]) == 0
    assert (tmp_path / "new.csv").read_text() == (tmp_path / "rows.csv").read_text()
    assert pd.read_csv(paths["--labels"], dtype=str)["name"].iloc[1] == "001"
    assert "What marks each group" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("formula", "rows", "cause"),
    [("x0 ~ x1", 50, "select_mixture"), ("~ .", 3, "at least 5"), ("~ x9", 50, "x9")],
)
def test_refusals_name_the_cause(formula, rows, cause):
    with pytest.raises(ValueError, match=cause):
        ms.cluster(formula, three(rows)[0])


def test_select_mixture_says_when_its_components_form_fewer_groups():
    values = np.exp(normal(400)[0])
    first = str(ms.select_mixture("~ .", values, range(1, 6), "VVV").summary()).split("\n\n")[1]
    assert "form only one group" in " ".join(first.split())
    assert "form only" not in ms.select_mixture("~ .", three()[0], [2, 3], "EEE").summary()


@pytest.mark.parametrize("truth", [stats.norm(), stats.laplace(), stats.uniform(), stats.expon()])
def test_one_peak_comes_close_to_the_true_likelihood(truth):
    x = truth.rvs(2000, random_state=0)
    assert (one_peak(x) - truth.logpdf(x).sum()) / len(x) == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("criterion", ["SBC", "ICL"])
def test_select_variables_tells_groups_from_echoes_and_noise(criterion):
    rng, (data, _) = np.random.default_rng(1), three(200)
    data["an echo"] = data["x0"] + 2 * rng.normal(size=200)
    data["skewed"], data["noise"] = rng.exponential(size=200), rng.normal(size=200)
    data["its twin"] = data["noise"] + rng.normal(size=200)
    sel = ms.select_variables("~ .", data, range(2, 5), ["EEE", "VVI"], criterion)
    assert sel.variables == ["x0", "x1"] and sel.best().n_components == 3
    assert sel.roles["role"].tolist() == ["groups", "groups", "echo", "noise", "noise", "noise"]
    assert sel.roles.loc["an echo", "depends_on"] == "x0"
    assert sel.path["variables"].iloc[-1] == "x0 + x1" and "only echoes x0" in sel.summary()


def test_the_values_that_a_normed_score_skips_are_no_valleys():
    scale = np.r_[30:44, 45, 46, 48, 50, 52, 55, 58, 61, 65]
    ranks = stats.norm.cdf(normal(300)[0])
    data = pd.DataFrame({"score": scale[(ranks[:, 0] ** 0.6 * len(scale)).astype(int)]})
    assert ms.select_variables("~ .", data.assign(other=normal(300)[0][:, 1])).variables == []


def test_select_variables_finds_none_in_one_population():
    sel = ms.select_variables("~ .", normal(200, 3)[0], [2, 3])
    assert sel.variables == [] and "no variable carries groups" in sel.summary()
