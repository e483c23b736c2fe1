"""The likelihood-ratio test against mclust's statistic and simulations with a known K."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.mixture import FAMILIES


def clusters(k, n=240, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.array([[0, 0], [7, 1], [2, 8]])[np.arange(n) % k]
    return pd.DataFrame(centres + rng.normal(size=(n, 2)), columns=["a", "b"])


def test_faithful_has_mclusts_statistic():
    selection = ms.select_mixture("~ .", ms.datasets.load("faithful"), [1, 2], "VVV")
    result = selection.likelihood_ratio_test(n_replicates=199)
    (test,) = result.table.itertuples()
    assert test.statistic == pytest.approx(319.065, abs=0.01)
    assert test.p_value == 0.005
    assert test.critical == np.sort(result.draws[1])[-10]
    assert test.critical == pytest.approx(16.9, rel=0.25)  # mclust's, from one start a replicate
    assert "at least 2 components" in result.summary()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_finds_three_clusters(family):
    selection = ms.select_mixture("~ .", clusters(3), range(2, 6), family)
    result = selection.likelihood_ratio_test(n_replicates=99, level=0.01)
    assert result.n_components == 3
    assert list(result.table["null"]) == [2, 3]
    assert result.table["loglik_alternative"][0] == pytest.approx(selection[family, 3].loglik_)


def test_p_values_are_uniform_under_the_null():
    p_values = []
    for seed in range(120):
        selection = ms.select_mixture("~ .", clusters(1, 60, seed), 1, "VVV")
        test = selection.likelihood_ratio_test(n_replicates=19, random_state=seed)
        p_values.append(test.table["p_value"][0])
    spread = np.array(p_values) - np.random.default_rng(0).random(120) / 20
    assert kstest(spread, "uniform").pvalue > 0.01


@pytest.mark.parametrize("mixing", [None, "~ z"])
def test_crossing_lines_are_two(mixing):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 200))
    y = np.where(z + rng.logistic(size=200) > 0, 2, -2) * x + 0.5 * noise
    frame = pd.DataFrame({"x": x, "y": y, "z": z})
    selection = ms.select_mixture("y ~ x", frame, range(1, 5), "V", mixing=mixing)
    result = selection.likelihood_ratio_test(n_replicates=39)
    assert result.n_components == 2
    expected = selection["V", 2].loglik_
    assert result.table["loglik_alternative"][0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"noise": True},
        {"prior": True},
        {"missing": "em"},
        {"weights": np.arange(240) % 5 + 1.0, "weight_type": "survey"},
    ],
)
def test_untidy_data_have_two_clusters(settings):
    frame, rng = clusters(2), np.random.default_rng(1)
    if "noise" in settings:
        frame.iloc[:24] = rng.uniform(-20, 25, (24, 2))
    if "missing" in settings:
        frame["a"] = frame["a"].mask(rng.random(240) < 0.2)
    selection = ms.select_mixture("~ .", frame, range(1, 5), "EEE", **settings)
    assert selection.likelihood_ratio_test(n_replicates=99, level=0.01).n_components == 2


def test_frequency_weights_have_the_null_of_the_repeated_rows():
    frame, counts = clusters(2, 60), np.arange(60) % 3 + 1
    weighted = ms.select_mixture("~ .", frame, 1, "VVV", weights=counts)
    repeated = ms.select_mixture("~ .", frame.loc[frame.index.repeat(counts)], 1, "VVV")
    ours, theirs = (s.likelihood_ratio_test(n_replicates=39) for s in (weighted, repeated))
    np.testing.assert_allclose(ours.draws, theirs.draws, atol=0.05)
    assert ours.table["statistic"][0] == pytest.approx(theirs.table["statistic"][0], abs=0.01)


def test_threads_change_nothing_and_the_report_shows_the_test(tmp_path):
    selection = ms.select_mixture("~ .", clusters(2), range(1, 4), "EII")
    one, many = (selection.likelihood_ratio_test(n_replicates=200, n_jobs=n) for n in (1, 3))
    assert one.draws.equals(many.draws) and one.tidy().equals(many.table)
    assert [ax.get_title()[:11] for ax in one.plot().axes] == ["1 against 2", "2 against 3"]
    assert "the test chooses 2" in selection.report(tmp_path / "a.html", [one]).read_text()
    assert "sel.likelihood_ratio_test(" in one.report(tmp_path / "b.html").read_text()


def test_impossible_tests_say_why():
    selection = ms.select_mixture("~ .", clusters(1, 5), 1, "VVV")
    with pytest.raises(ValueError, match="Use at least 19"):
        selection.likelihood_ratio_test(n_replicates=10)
    with pytest.raises(ValueError, match="too few rows"):
        selection.likelihood_ratio_test()
    with pytest.raises(ValueError, match="no family"):
        selection.likelihood_ratio_test("XYZ")


def test_the_command_bootstraps_and_tests(tmp_path, capsys):
    errors, page = tmp_path / "errors.csv", tmp_path / "page.html"
    words = ["select", "faithful", "--components", "1-2", "--families", "VVV"]
    words += ["--bootstrap", "99", "--ratio-test", "19", "--estimates", str(errors)]
    assert main([*words, "--report", str(page)]) == 0
    for text in (capsys.readouterr().out, page.read_text()):
        assert "nonparametric bootstrap" in text and "at least 2 components" in text
    fit = ms.select_mixture("~ .", ms.datasets.load("faithful"), 2, "VVV").best()
    np.testing.assert_allclose(pd.read_csv(errors)["std_error"], fit.bootstrap(99).table.std_error)
    assert main(["select", "faithful", "--bootstrap", "0"]) != 0
    assert "--bootstrap is 0" in capsys.readouterr().err
