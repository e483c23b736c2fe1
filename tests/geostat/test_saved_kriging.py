import pickle
import subprocess
import sys

import gstools as gs
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mssr_stats as ms
from mssr_stats.cli import main

GIVEN = [
    gs.Matern(dim=2, len_scale=400, nu=0.7, anis=0.4, angles=1, nugget=0.05),
    gs.Spherical(dim=2, len_scale=900) + gs.Gaussian(dim=2, var=2, len_scale=90, nugget=0.1),
    gs.TPLStable(dim=2, len_scale=900, len_low=20, rescale=2, nugget=0.1),
    gs.Nugget(dim=2, nugget=2),
]


class Cauchy(gs.CovModel):
    def cor(self, h):
        return 1 / (1 + h**2)


@pytest.mark.parametrize("model", GIVEN, ids=lambda model: model.name)
def test_a_given_model_is_saved_whole(model, meuse, meuse_grid, tmp_path):
    kr = ms.kriging("log(zinc) ~ poly(dist, 2) + soil", meuse, model=model, neighbors=20)
    loaded = ms.load(kr.save(tmp_path / "map.mssr"))
    assert loaded.model == model
    assert_array_equal(loaded.predict(meuse_grid[::9]), kr.predict(meuse_grid[::9]))


def test_the_commands_model_predicts_identically_in_a_new_process(meuse, meuse_grid, tmp_path):
    words = ["krige", "meuse", "zinc ~ sqrt(dist)", "--model", "exp", "gau"]
    assert main([*words, "--save", str(tmp_path / "map.mssr")]) == 0
    code = (
        "import mssr_stats as ms; grid = ms.datasets.load('meuse_grid');"
        "ms.load('map.mssr').predict(grid).to_pickle('found.pkl')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    kr = ms.kriging("zinc ~ sqrt(dist)", meuse, model=["exp", "gau"])
    assert_array_equal(pd.read_pickle(tmp_path / "found.pkl"), kr.predict(meuse_grid))
    loaded = ms.load(tmp_path / "map.mssr")
    assert str(loaded.summary()) == str(kr.summary())
    assert str(loaded.selection.summary()) == str(kr.selection.summary())


def test_a_users_own_model_pickles_but_no_file_holds_its_code(meuse, tmp_path):
    kr = ms.kriging("log(zinc) ~ 1", meuse, model=Cauchy(dim=2, len_scale=300, nugget=0.1))
    at = meuse[["x", "y"]] + 30
    assert_array_equal(pickle.loads(pickle.dumps(kr)).predict(at), kr.predict(at))
    with pytest.raises(ValueError, match="holds a Cauchy"):
        kr.save(tmp_path / "map.mssr")
    assert not list(tmp_path.iterdir())
