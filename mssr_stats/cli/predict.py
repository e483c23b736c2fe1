"""`mssr predict`: apply a saved model to the rows of a table."""

import argparse
from typing import Any

from mssr_stats.cli.options import add_table_options, open_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file that --save or save() wrote")
    add("data", metavar="DATA", help="a table with the model's columns, or a bundled set")
    add("--out", required=True, metavar="FILE", help="write the rows with their predictions")
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    """Write each row as it was typed, with what the model says of it."""
    from mssr_stats.runtime import check_outputs
    from mssr_stats.storage import load

    model = load(args.model)
    inputs = [args.model, args.data, *model.inputs]
    check_outputs(inputs, table=args.out)
    source = open_data(args.data, args)
    results = _predictions(model, source.data)
    source.write_beside(results, args.out, _columns_read(model), inputs)
    print(f"Wrote {', '.join(results)} for {len(results):,} rows to {args.out}.")
    if lacking := int(results.iloc[:, 0].isna().sum()):
        print(f"Rows that lack a value which the model needs, and get no prediction: {lacking:,}.")


def _columns_read(model: Any) -> list[str]:
    return (model.survey if hasattr(model, "survey") else model.data_).design.used


def _predictions(model: Any, data: Any) -> Any:
    """Return the new columns. A regression without its response gives the expected response."""
    if not hasattr(model, "augment"):
        return model.predict(data)
    if hasattr(model, "predict_response") and (design := model.data_.design).right is not None:
        needed = {name for variable in design.left.variables for name in variable.columns}
        if not needed <= set(data):
            return model.predict_response(data).add_prefix(".fitted_")
    data = data.drop(columns=[name for name in data if _is_added(name, model)])
    return model.augment(data).iloc[:, data.shape[1] :]


def _is_added(name: str, model: Any) -> bool:
    """Tell whether a column may be one that `augment` added to the table before."""
    return name.startswith(".") and name not in model.data_.design.used
