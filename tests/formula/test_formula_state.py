"""A formula's state is plain, holds rows only if asked, and transforms new data as before."""

import copy

import numpy as np
import pandas as pd
import pytest

from mssr_stats.formula import Design, DesignSpec, design

FORMULA = "cbind(scale(y), log(z / mean(z))) ~ poly(x, 3) * g + I(T > median(T)) + poly(z, 2, TRUE)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 9, 61) for name in ("x", "y", "z", "T", "w", "age")}
    return pd.DataFrame(columns | {"g": rng.choice(["a", "b", "c"], 61)})


@pytest.fixture(scope="module")
def made(table):
    return design(FORMULA, table, weights="w", mixing="~ scale(age)")


def leaves(state):
    if isinstance(state, dict):
        assert all(isinstance(key, str) for key in state)
        state = list(state.values())
    return [x for part in state for x in leaves(part)] if isinstance(state, list) else [state]


def test_the_spec_is_plain_and_holds_no_rows(made):
    for leaf in leaves(made.spec.to_state()):
        assert isinstance(leaf, None | str | int | float) or 61 not in leaf.shape


@pytest.mark.parametrize("kind", [Design, DesignSpec])
def test_a_restored_formula_keeps_what_it_learnt(table, made, kind):
    back = kind.from_state(copy.deepcopy(made.spec.to_state()))
    new = table.iloc[:2]
    np.testing.assert_array_equal(back.new_response(new), made.response[:2])
    np.testing.assert_array_equal(back.new_predictors(new), made.predictors[:2])
    np.testing.assert_array_equal(back.mixing.new_predictors(new), made.mixing.predictors[:2])
    assert back.describe() == made.describe()


def test_rows_come_back_only_if_they_were_kept(made):
    whole, bare = Design.from_state(made.to_state()), Design.from_state(made.spec.to_state())
    np.testing.assert_array_equal(whole.mixing.predictors, made.mixing.predictors)
    np.testing.assert_array_equal(whole.weights, made.weights)
    assert bare.response.shape == (0, 2)
    assert bare.predictors.shape == (0, len(made.predictor_names))


def test_stored_text_is_never_run(table, made, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    state = made.spec.to_state()
    state["left"][0]["expression"].update(code=code, learnt=[{}])
    with pytest.raises(ValueError, match="Cannot read"):
        DesignSpec.from_state(state).new_response(table)
    state["right"]["terms"] = [code]
    with pytest.raises(ValueError, match="damaged"):
        DesignSpec.from_state(state)
    assert not list(tmp_path.iterdir())


def test_an_array_is_taken_unchecked():
    made = Design.from_array(np.ones((3, 2)), ["a", "b c"], [2, 0, 1], np.array([1.0, 0.5]))
    assert (made.formula, list(made.rows), list(made.weights)) == ("~ a + `b c`", [0, 2], [2, 1])
    assert made.new_response({"b c": [5], "a": [4]}).tolist() == [[4, 5]]
