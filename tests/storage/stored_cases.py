"""Every kind of model that release 0.1.0 could fit, and the answers that a stored one must keep."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import mssr_stats as ms

N = 60


def geyser():
    table = ms.datasets.load("faithful").head(N)
    return table.assign(
        count=np.arange(N) % 3,
        share=1 + np.arange(N) % 4 / 3,
        crew=np.array(["day", "night", "relief"])[np.arange(N) // 2 % 3],
        day=np.sqrt(np.arange(N)),
    )


def gappy():
    table = geyser()[["eruptions", "waiting"]]
    return table.assign(waiting=table["waiting"].mask(table.index % 11 == 3))


def flowers():
    return ms.datasets.load("iris").iloc[::2, [0, 2, 4]]


def partly_labelled():
    table = flowers()
    return table.assign(Species=table["Species"].where(np.arange(len(table)) % 3 == 0))


def indexed(index):
    return lambda: gappy().set_axis(index)


@dataclass
class Case:
    fit: Callable
    data: Callable = geyser

    def fitted(self):
        return self.fit(self.data()), self.data()


def mixture(formula="~ eruptions + waiting", *arguments, **options):
    return lambda data: ms.MixtureModel(2, *arguments, formula=formula, **options).fit(data)


def classifier(*arguments, **options):
    return lambda data: ms.MixtureClassifier(*arguments, formula="Species ~ .", **options).fit(data)


def numbers():
    return geyser()[["eruptions", "waiting"]]


def labelled_by(labels, **options):
    return lambda X: ms.MixtureClassifier(1, "EEE", **options).fit(X, labels)


LONG = (numbers()["waiting"] > 68).to_numpy()
DAYS = pd.date_range("2020-01-01", periods=N)
NAMES = [f"row {i}" for i in range(N)]
INDEXES = {
    "text": pd.Index(NAMES, name="who"),
    "objects": pd.Index([1, *NAMES[1:]], dtype=object),
    "python_text": pd.Index(NAMES, dtype="string[python]"),
    "categories": pd.CategoricalIndex(geyser()["crew"]),
    "dates": DAYS,
    "business_days": pd.bdate_range("2020-01-01", periods=N),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "utc": DAYS.tz_localize("UTC"),
    "calendar_dates": pd.Index([datetime.date(2020, 1, 1 + i % 28) for i in range(N)]),
    "periods": pd.period_range("2001-01", periods=N, freq="M"),
    "durations": pd.to_timedelta(np.arange(N), "h"),
    "intervals": pd.interval_range(0, N),
    "nullable": pd.Index(np.arange(N), dtype="Int64"),
    "arrow": pd.Index(np.arange(N), dtype="int64[pyarrow]"),
    "levels": pd.MultiIndex.from_arrays([geyser()["crew"], DAYS], names=["crew", "day"]),
}
CASES = {
    "array": Case(lambda X: ms.MixtureModel(2).fit(X), lambda: numbers().to_numpy()),
    "frame": Case(lambda X: ms.MixtureModel(2, "EEI").fit(X, sample_weight=1 + LONG), numbers),
    "one_variable": Case(mixture("~ waiting", "V")),
    "mixing": Case(mixture(mixing="~ scale(day) + crew")),
    "frequency_weights": Case(mixture(weights="count")),
    "survey_weights": Case(mixture(weights="share", weight_type="survey")),
    "prior": Case(mixture(prior=True, icomp_scale="raw", resolution={"waiting": 2.0})),
    "noise_and_gaps": Case(mixture(noise=True, missing="em"), gappy),
    "resolution_series": Case(mixture(resolution=pd.Series({"waiting": 0.5}))),
    "factors": Case(mixture("waiting ~ eruptions * factor(count > 0) + crew", "E")),
    "transforms": Case(
        mixture("log(waiting) ~ poly(eruptions, 2) + I((day - mean(day)) / sd(day) + count %% 2)")
    ),
    "two_responses": Case(mixture("cbind(waiting, scale(eruptions)) ~ center(day)", "EEE")),
    "weighted_transforms": Case(mixture("~ scale(waiting) + eruptions", weights="share")),
    "init_labels": Case(mixture(init=LONG.astype(int))),
    "init_series": Case(mixture(init=pd.Series(np.where(LONG, "long", "short")))),
    "init_shares": Case(mixture(init=pd.DataFrame(np.eye(2)[LONG.astype(int)]))),
    "random_state": Case(mixture(random_state=np.random.RandomState(3), n_init=np.int64(16))),
    "generator": Case(mixture(random_state=np.random.default_rng(3))),
    "winner": Case(lambda data: ms.select_mixture("~ .", data, [1, 2], "VVV").best(), numbers),
    "unfitted": Case(lambda data: ms.MixtureModel(3, "EEI", noise=2.5, random_state=None)),
    "unfitted_classifier": Case(lambda data: ms.MixtureClassifier(range(1, 3), {"EEE"})),
    "joint": Case(classifier(1, ["EEE", "VVV"], class_prior=[1, 2, 1]), flowers),
    "per_class": Case(classifier([1, 2], ["EEI", "VVV"], method="per_class"), flowers),
    "semi_supervised": Case(classifier([1, 2], "EEI"), partly_labelled),
    "winning_classifier": Case(
        lambda data: ms.select_discriminant("Species ~ .", data, [2], "EEI").best(), flowers
    ),
    "whole_labels": Case(
        labelled_by(np.where(np.arange(N) % 7, LONG, -1), unlabelled=-1), lambda: numbers().values
    ),
    "logical_labels": Case(labelled_by(LONG, class_prior={True: 1, False: 3}), numbers),
    **{f"index_{name}": Case(mixture(), indexed(index)) for name, index in INDEXES.items()},
    "index_dates_whole": Case(mixture(missing="em"), indexed(DAYS)),
}


def answers(model, data):
    """Return what a model says of `data` and of its own rows, as JSON's types."""
    if not hasattr(model, "loglik_"):
        return {"parameters": repr(model)}
    found = {
        "density": model.score_samples(data),
        "probabilities": model.predict_proba(data),
        "criteria": list(model.criteria_.values()),
        "means": model.means_,
        "covariances": model.covariances_,
        "uncertainty": model.augment()[".uncertainty"],
    }
    if hasattr(model, "classes_"):
        found["confusion"] = model.confusion()
        if hasattr(model, "selection_"):
            found["scores"] = model.selection_.table["SBC"]
    else:
        found["labels"] = model.labels_
        found["errors"] = model.information().table["std_error"]
    found = {name: np.asarray(values, float).tolist() for name, values in found.items()}
    return found | {"index": [str(label) for label in model.augment().index]}


def assert_answers(model, data, expected):
    found = answers(model, data)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if key in ("index", "parameters"):
            assert found[key] == values
        else:
            np.testing.assert_allclose(found[key], values, rtol=1e-7, atol=1e-12, err_msg=key)
