"""Recording steps, through transforms too."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mssr_stats.datasets import load
from mssr_stats.formula import design
from mssr_stats.resolution import recording_step


def rounded(n, step, sd, seed=0):
    values = np.random.default_rng(seed).normal(4 * sd, sd, n)
    return np.round(values / step) * step if step else values


@pytest.mark.parametrize("n", [15, 300, 20_000])
@pytest.mark.parametrize(("step", "sd"), [(1, 0.7), (0.25, 10), (0.001, 1), (25, 800), (0, 1)])
def test_the_lattice_survives_units_precision_and_an_imputed_cell(n, step, sd):
    x = rounded(n, step, sd)
    for same in (x, x + 1e9, x.astype(np.float32), np.append(x, [x.mean(), np.nan])):
        assert recording_step(same) == step
    for factor in (1e-8, 1e8, 2.54, 1 / 3):
        assert recording_step(x * factor) == pytest.approx(step * factor, rel=1e-9, abs=0)


@given(st.floats(1e-6, 1e6), st.floats(-100, 100), st.integers(0, 1000))
def test_any_step_and_origin(step, origin, seed):
    x = (rounded(200, 1, 5, seed) + origin) * step
    assert recording_step(x) == pytest.approx(step, rel=1e-9)


def test_known_data():
    assert design("~ .", load("faithful")).steps.tolist() == [0.001, 1]
    assert design("~ . - year", load("penguins")).steps.tolist() == [0.1, 0.1, 1, 25]


def test_piles_and_clusters_neither_make_nor_hide_a_lattice():
    smooth = rounded(100, 0, 1)
    assert recording_step(np.append(smooth, np.zeros(5000))) == 0
    assert recording_step(np.append(smooth, smooth + 1e8)) == 0
    assert recording_step(np.repeat([1, 2, 3, 4, 5], [1, 30, 900, 30, 1])) == 1
    assert recording_step(np.repeat([1, 2, 3, 3.04, 4, 5], [5, 60, 150, 90, 70, 5])) == 1
    assert recording_step(np.append(rounded(300, 0.1, 1), [1e12, *smooth[:10]])) == 0.1
    assert recording_step([3, 3, 3]) == recording_step([]) == 0


def test_weights_count_as_repeated_rows():
    x, counts = np.array([1, 2, 3, 4, 5, 1.234, 4.321, 2.2]), [9, 30, 40, 30, 9, 1, 1, 0]
    assert recording_step(x, counts) == recording_step(np.repeat(x, counts)) == 1
    weighted = design("~ log(x1)", x, weights=counts)
    assert weighted.steps == design("~ log(x1)", np.repeat(x, counts)).steps


def test_steps_are_carried_through_transforms():
    faithful = load("faithful")
    waiting = faithful["waiting"]
    for term, step in {
        "I(waiting / 60)": 1 / 60,
        "scale(waiting)": 1 / waiting.std(),
        "log(waiting)": 1 / waiting.median(),
        "round(eruptions)": 1,
    }.items():
        assert design(f"~ {term}", faithful).steps == pytest.approx([step], rel=1e-4)


def test_resolution_overrides():
    def steps(resolution):
        return design("~ eruptions + I(2 * waiting)", load("faithful"), resolution=resolution).steps

    assert steps(0).tolist() == [0, 0]
    assert steps(0.5).tolist() == [0.5, 1]
    assert steps({"waiting": 5}).tolist() == [0.001, 10]
    assert steps({"I(2 * waiting)": 5}).tolist() == [0.001, 5]


def test_a_note_names_an_identifier():
    (note,) = design("~ score", {"score": np.argsort(rounded(300, 0, 1))[:280]}).notes
    assert note.startswith("'score'") and "If it is an identifier" in note


def test_plain_rounding_gets_no_note():
    for step in (0, 0.01, 0.1, 0.5, 1):
        assert design("~ .", rounded(500, step, 0.7)).notes == []
    assert design("~ .", load("iris")).notes == []
