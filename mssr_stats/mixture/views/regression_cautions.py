"""What a summary must say of a binomial or count regression's estimates."""

import numpy as np

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.parts.glm import CountRegression


def regression_cautions(mixture: Mixture, data: ModelData) -> list[str]:
    """Return sentences on coefficients without a finite estimate, and on weak identification."""
    table, sentences = data.table, []
    parts = [(part, own) for part, own in mixture.each_part() if isinstance(part, CountRegression)]
    if not parts or not data.has_rows or mixture.status != "ok":
        return []
    owned = mixture.posterior(table)[0].T * table.weights
    for part, estimates in parts:
        for k, marked in enumerate(np.any(part.unsettled(estimates, table, owned), axis=1)):
            terms = [
                name for name, far in zip(data.design.predictor_names, marked, strict=True) if far
            ]
            if terms:
                sentences.append(
                    f"Separation in component {k}: it has no events, or only events, among some or "
                    f"all of its rows, or no rows of a level. So {', '.join(terms)} may have no "
                    "finite estimate there, and their errors and tests mean nothing."
                )
    one_trial = np.all(table.extras.get("trials", 1) <= 1) and data.design.kinds == ("binomial",)
    if one_trial and table.groups is None and mixture.n_components > 1:
        sentences.append(
            "With one yes or no a row, only the shape of the curve tells the components apart, so "
            "they are poorly determined. If people were seen several times, add `| person`."
        )
    return sentences
