import json
from pathlib import Path

import pytest

import mssr_stats as ms


@pytest.fixture(scope="session")
def mclust():
    """The results of mclust/generate.R."""
    return json.loads((Path(__file__).parent / "mclust" / "values.json").read_text())


@pytest.fixture
def iris():
    return ms.datasets.load("iris")


@pytest.fixture
def faithful():
    return ms.datasets.load("faithful")


@pytest.fixture
def penguins():
    columns = ["species", "bill_len", "bill_dep", "flipper_len"]
    return ms.datasets.load("penguins")[columns].dropna()
