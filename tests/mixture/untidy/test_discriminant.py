import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import mssr_stats as ms
from mssr_stats.criteria import CRITERIA

FORMULAS = {"iris": "Species ~ .", "penguins": "species ~ .", "petal": "Species ~ Petal.Length"}


@pytest.fixture
def tables(iris, penguins):
    return {"iris": iris, "penguins": penguins, "petal": iris}


def hidden(iris):
    return iris.assign(Species=iris["Species"].where(np.arange(150) % 5 == 4))


def stripes(n, seed=0):
    """Two classes of two blobs each, which no line or conic separates."""
    rng = np.random.default_rng(seed)
    blob = rng.integers(4, size=n)
    x = rng.normal(size=(n, 2)) + 6 * blob[:, None] * [1, 0]
    return pd.DataFrame({"group": np.where(blob % 2, "odd", "even"), "a": x[:, 0], "b": x[:, 1]})


def plain_loglik(fit, x, labels):
    parts = zip(fit.weights_, fit.means_, fit.covariances_, strict=True)
    joint = np.column_stack([np.log(w) + multivariate_normal(m, s).logpdf(x) for w, m, s in parts])
    labels = np.asarray(labels, object)[:, None]
    return logsumexp(joint, axis=1, b=(labels == fit.component_classes_) | pd.isna(labels)).sum()


def assert_agrees(fit, table, peer, shown):
    assert fit.n_params_ == peer["df"]
    assert fit.score_samples(table).sum() == pytest.approx(peer["loglik"], abs=2e-3)
    probabilities = fit.predict_proba(table).iloc[shown]
    np.testing.assert_allclose(probabilities, peer["probabilities"], atol=2e-4)
    assert fit.error_ == pytest.approx(peer["error"])
    assert fit.glance()["brier"].item() == pytest.approx(peer["brier"], abs=1e-5)


@pytest.mark.parametrize("name", FORMULAS)
def test_one_gaussian_a_class_agrees_with_mclust(mclust, tables, name):
    sel = ms.select_discriminant(FORMULAS[name], tables[name], 1)
    peers = mclust["edda"][name]
    assert sel.best().model_ == peers["best"]["families"][0]
    for family in sel.table["model"]:
        if family != "VVE":  # mclust's step stops short of the maximum
            assert_agrees(sel[family], tables[name], peers[family], mclust["shown"])


@pytest.mark.parametrize("name", FORMULAS)
def test_a_mixture_for_each_class_agrees_with_mclust(mclust, tables, name):
    peer = mclust["per_class"][name]
    spelt = [family.replace("X", "E") for family in peer["families"]]
    classes = sorted(tables[name][FORMULAS[name].split()[0]].unique())
    structure = [dict(zip(classes, own, strict=True)) for own in (peer["sizes"], spelt)]
    options = {"resolution": 0, "tol": 1e-11}
    fixed = ms.MixtureClassifier(*structure, formula=FORMULAS[name], **options).fit(tables[name])
    assert_agrees(fixed, tables[name], peer, mclust["shown"])
    sel = ms.select_discriminant(
        FORMULAS[name], tables[name], [1, 2], method="per_class", **options
    )
    # A class's winner differs from mclust's only where a better maximum was found.
    scores = sel.class_table.set_index(["class", "family", "n_components"])["SBC"]
    ours = zip(classes, sel.per_class().families_, sel.per_class().n_components_, strict=True)
    for key, theirs in zip(ours, zip(classes, spelt, peer["sizes"], strict=True), strict=True):
        assert scores[key] == pytest.approx(scores[key[0]].min())
        assert key == theirs or scores[key] < scores[theirs]


def test_semi_supervised_fits_agree_with_mclust(mclust, iris):
    sel = ms.select_discriminant("Species ~ .", hidden(iris), 1, tol=1e-10)
    for row in sel.table.itertuples():
        gain = -row.SBC - mclust["semi"][row.model]["bic"]
        assert gain > 1 if row.model in ("VVE", "EVV", "VVV") else abs(gain) < 5e-3, row.model
    assert np.mean(sel.best().transduction_ == iris["Species"]) > 0.95
    assert "120 rows without a label" in sel.summary()


def test_leaving_one_out_agrees_with_mclust(mclust, iris):
    model = ms.MixtureClassifier(1, "VVV", formula="Species ~ .", class_prior=[1, 1, 1])
    found = model.fit(iris).cross_validate(150)  # mclust keeps the whole table's class weights
    assert found.error == pytest.approx(mclust["left_out"]["ce"])
    assert found.brier == pytest.approx(mclust["left_out"]["brier"], abs=1e-7)
    assert found.confusion.sum(axis=1).tolist() == [50, 50, 50]


def test_eee_is_linear_discriminant_analysis(penguins):
    x, y = penguins.iloc[:, 1:].to_numpy(), penguins["species"].to_numpy()
    fit = ms.MixtureClassifier(1, "EEE").fit(x, y)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y)
    np.testing.assert_allclose(fit.predict_proba(x), peer.predict_proba(x), atol=1e-8)
    odds = peer.predict_proba(x) / peer.priors_ * [1, 8, 1]
    fit.set_params(class_prior={"Gentoo": 1, "Chinstrap": 8, "Adelie": 1})
    np.testing.assert_allclose(fit.predict_proba(x), odds / odds.sum(1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize("semi", [False, True])
def test_every_candidate_has_the_likelihood_of_rows_and_labels(iris, semi):
    table = hidden(iris) if semi else iris
    sel = ms.select_discriminant("Species ~ .", table, [1, 2, 3], tol=1e-9)
    assert len(sel.structures.columns) > 1
    for row in sel.table.dropna().itertuples():
        expected = plain_loglik(sel[row.model], iris.iloc[:, :4], table["Species"])
        assert row.loglik == pytest.approx(expected, abs=1e-4), row.model


def test_both_structures_are_scored_alike(iris):
    joint = ms.MixtureClassifier(1, "VVV", formula="Species ~ .").fit(iris)
    own = clone(joint).set_params(method="per_class").fit(iris)
    assert (joint.model_, own.model_) == ("VVV", "per class")
    assert own.criteria_ == pytest.approx(joint.criteria_)


def test_each_class_gets_its_own_number_of_components():
    sel = ms.select_discriminant("group ~ a + b", stripes(600), [1, 2, 3], cv=3)
    assert sel.best().n_components_.tolist() == [2, 2]
    assert sel.best().score(stripes(2000, 1)) > 0.99
    errors = sel.table.set_index("model")["CV_ERROR"]
    assert errors["VVV"] > 0.25 and errors[sel.winners.loc["CV_ERROR", "model"]] < 0.02
    assert sel.class_table.groupby("class").size().tolist() == [42, 42]
    assert clone(sel.best()).fit(stripes(600)).loglik_ == pytest.approx(sel.best().loglik_)


def test_rows_without_labels_help():
    table, test = stripes(800), stripes(3000, 1)
    few = table.assign(group=table["group"].where(table.index < 24))
    semi = ms.MixtureClassifier([1, 2, 3], formula="group ~ .").fit(few)
    alone = clone(semi).fit(few.dropna())
    assert semi.n_components_.tolist() == [2, 2]
    assert semi.score(test) > max(0.99, alone.score(test))


def test_one_label_a_class_is_enough(iris):
    labels = np.full(150, -1)
    labels[[0, 60, 110]] = 0, 1, 2
    fit = ms.MixtureClassifier(unlabelled=-1).fit(iris.iloc[:, :4], labels)
    assert fit.classes_.tolist() == [0, 1, 2]
    assert fit.score(iris.iloc[:, :4], iris["Species"].cat.codes) > 0.9


@pytest.mark.parametrize("semi", [False, True])
def test_class_weights_count_rows(iris, semi):
    table, weights = hidden(iris) if semi else iris, np.random.default_rng(0).integers(0, 4, 150)
    weighted = ms.select_discriminant("Species ~ .", table, [1, 2], weights=weights)
    plain = ms.select_discriminant("Species ~ .", table.loc[table.index.repeat(weights)], [1, 2])
    pd.testing.assert_frame_equal(weighted.table, plain.table, rtol=1e-6)
    pd.testing.assert_frame_equal(weighted.best().confusion(), plain.best().confusion())


def test_units_and_threads_change_nothing(iris):
    moved = iris.assign(**(iris.iloc[:, :4] * 1e-6 + 3e-3))
    a = ms.select_discriminant("Species ~ .", iris, [1, 2], n_jobs=1)
    b = ms.select_discriminant("Species ~ .", moved, [1, 2], n_jobs=2)
    shift = 2 * 600 * np.log(1e-6)
    np.testing.assert_allclose(b.table[list(CRITERIA)] - shift, a.table[list(CRITERIA)], atol=2e-3)


def test_incomplete_rows(iris):
    iris.loc[::4, "Petal.Length"] = iris.loc[1::4, "Sepal.Width"] = np.nan
    fit = ms.MixtureClassifier(1, "VVV", formula="Species ~ .", missing="em", tol=1e-12).fit(iris)
    alone = ms.MixtureModel(missing="em", tol=1e-12, resolution=0).fit(iris.iloc[50:100, :4])
    np.testing.assert_allclose(fit.covariances_[1], alone.covariances_[0], atol=1e-5)
    assert fit.score(iris) > 0.95 and fit.predict(iris).notna().all()
    strict = ms.MixtureClassifier(1, formula="Species ~ .").fit(iris.dropna())
    assert strict.predict(iris).isna().tolist() == iris.isna().any(axis=1).tolist()
    assert strict.augment(iris)[".class"].isna().sum() == 76


def test_small_and_constant_classes():
    table = stripes(200)
    table.loc[table["group"] == "odd", "b"] = 0.25
    table.loc[0] = ["rare", 40.0, 3.0]
    sel = ms.select_discriminant("group ~ .", table)
    status = sel.table.set_index("model")["status"]
    assert status["EEE"] == "ok" and "too few rows" in status["VVV"]
    assert "class rare" in status["per class 1"]
    assert sel.best().predict(table.iloc[:1]).item() == "rare"
    assert ms.select_discriminant("group ~ .", table, prior=True)["VVV"].score(table) > 0.9
    with pytest.raises(ValueError, match="'rare' has one labelled row"):
        sel.best().cross_validate()
    assert ms.select_discriminant("group ~ .", table.iloc[1:]).best().error_ == 0


def test_cross_validation_is_honest():
    rng = np.random.default_rng(0)
    fit = ms.MixtureClassifier(1, "VVV").fit(rng.normal(size=(120, 20)), np.arange(120) % 2)
    found = fit.cross_validate(5)
    assert fit.error_ < 0.15 and found.error > 0.35
    assert found.table["n"].tolist() == [24] * 5 and 0 < found.standard_error < 0.1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    check_estimator(ms.MixtureClassifier())


def test_formulas_work_inside_scikit_learn(iris):
    for formula in ("Species ~ .", "~ Petal.Length + log(Petal.Width)"):
        model = ms.MixtureClassifier(1, formula=formula)
        assert cross_val_score(model, iris, iris["Species"], cv=3).mean() > 0.94
    sel = pickle.loads(pickle.dumps(ms.select_discriminant("Species ~ .", iris, 1)))
    assert sel.best().predict(iris.iloc[[140], ::-1]).to_dict() == {140: "virginica"}


def test_confusion_on_new_rows(iris):
    fit = ms.MixtureClassifier(1, formula="Species ~ .").fit(iris.iloc[:100])
    table = fit.confusion(iris)
    assert table.index.tolist() == ["setosa", "versicolor", "virginica"]
    assert table.to_numpy().tolist() == [[50, 0], [0, 50], [0, 50]]
    assert fit.score(iris) == pytest.approx(2 / 3)


def test_plots_and_reports(iris, tmp_path):
    iris["Species"] = iris["Species"].cat.rename_categories(["<b>x</b>", "$a_$", "_c"])
    sel = ms.select_discriminant("Species ~ .", iris, [1, 2])
    fit = sel.best()
    page = sel.report(tmp_path / "page.html", include=[fit.cross_validate(3)]).read_text()
    assert "<b>x" not in page and "Cross-validated error" in page and "Confusion" in page
    assert "Discriminant analysis VEV" in fit.report(tmp_path / "fit.html").read_text()
    for variables in (None, "Petal.Width", ["Petal.Length", "Petal.Width"]):
        ax = fit.plot(variables).axes[0]
        assert len(ax.get_legend().texts) == 4
        assert len(ax.collections[-1].get_offsets()) == 3  # the misclassified rows


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ .", {}, "before the '~'"),
        ("Petal.Width ~ Sepal.Width", {}, "continuous"),
        ("one ~ Sepal.Width", {}, "1 class"),
        ("mixed ~ Sepal.Width", {}, "mix numbers and text"),
        ("Species ~ gappy + Sepal.Width", {"missing": "em"}, "'setosa' has no value of 'gappy'"),
        ("Species ~ Sepal.Width", {"n_components": {"setosa": 1}}, "no entry for class"),
        ("Species ~ Sepal.Width", {"n_components": 2, "method": "joint"}, "one Gaussian"),
        ("Species ~ Sepal.Width", {"criterion": "CV_ERROR"}, "no criterion"),
        ("Species ~ Sepal.Width", {"cv": 151}, "fewer folds"),
    ],
)
def test_mistakes_are_named(iris, formula, options, message):
    gappy = iris["Petal.Width"].where(iris.index >= 50)
    table = iris.assign(one="a", mixed=[1, "a"] * 75, gappy=gappy)
    with pytest.raises(ValueError, match=message):
        ms.select_discriminant(formula, table, **options)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss"])
def test_scikit_learns_scorers_see_the_same_with_a_formula(iris, scoring):
    two = iris.iloc[50:]
    X, y = two.iloc[:, :4], two["Species"].astype(str)
    expected = cross_val_score(ms.MixtureClassifier(1, "EEE"), X, y, scoring=scoring, cv=3)
    model = ms.MixtureClassifier(1, "EEE", formula="Species ~ .")
    np.testing.assert_allclose(cross_val_score(model, two, y, scoring=scoring, cv=3), expected)
