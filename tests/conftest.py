import matplotlib
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Hypothesis borrows constants from whichever of our modules are loaded, so that its examples would
# change with the order of the tests. It has no setting against that.
providers.is_local_module_file = lambda path: False


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
