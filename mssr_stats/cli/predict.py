"""`mssr predict`: apply a saved model to the rows of a table."""

import argparse
import inspect
from typing import Any

from mssr_stats.cli.kriging_outputs import Rows, add_prediction_options, prediction_options
from mssr_stats.cli.options import add_table_options, open_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file that --save or save() wrote")
    add("data", metavar="DATA", help="a table with the model's columns, or a bundled set")
    add("--out", required=True, metavar="FILE", help="write the rows with their predictions")
    add = parser.add_argument_group(
        "Kriging (DATA and FILE may also be .gpkg or .shp)"
    ).add_argument
    add("--layer", metavar="NAME", help="the layer of DATA, if it has several")
    add_prediction_options(add)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    """Write each row as it was typed, with what the model says of it."""
    from mssr_stats.runtime import check_outputs

    model = _open_model(args.model)
    options = _kriging_options(model, args)
    inputs = [args.model, args.data, *model.inputs]
    if hasattr(model, "survey"):
        return _krige(model, args, options)
    check_outputs(inputs, table=args.out)
    source = open_data(args.data, args)
    source.keep_codes(getattr(model, "data_", model).design.code_levels)
    if hasattr(model, "mixture_"):
        results = _mixture_columns(model, source.data)
    elif (results := model.predict(source.data, **options)).ndim == 1:
        results = results.to_frame(".fitted")
    source.write_beside(results, args.out, _columns_read(model), inputs)
    _tell(results, args)


def _krige(model: Any, args: argparse.Namespace, options: dict[str, Any]) -> None:
    from mssr_stats.geostat.data.vectors import companions, is_vector_file
    from mssr_stats.runtime import check_outputs

    inputs = [args.model, *companions(args.data), *model.inputs]
    check_outputs(inputs, **{"vector" if is_vector_file(args.out) else "table": args.out})
    targets = Rows(args.data, args.layer, lambda: open_data(args.data, args))
    if targets.table:
        for design in model.survey.designs:
            targets.table.keep_codes(design.code_levels)
    results = model.predict(targets.data, **options).drop(columns="geometry", errors="ignore")
    targets.write_beside(results, args.out, model, inputs)
    _tell(results, args)


def _tell(results: Any, args: argparse.Namespace) -> None:
    print(f"Wrote {', '.join(results)} for {len(results):,} rows to {args.out}.")
    if lacking := int(results.isna().all(axis=1).sum()):
        print(f"Rows that lack a value which the model needs, and get no prediction: {lacking:,}.")


def _open_model(path: str) -> Any:
    from mssr_stats.storage import Saveable, load

    model = load(path)
    if not isinstance(model, Saveable):
        raise ValueError(
            f"{path} holds a {type(model).__name__} of models. Open it with ms.load in Python, "
            "and save() the one to use."
        )
    if hasattr(model, "get_params") and not hasattr(model, "data_"):
        raise ValueError(f"The model in {path} was never fitted. Fit it, and save it again.")
    return model


def _kriging_options(model: Any, args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `predict` that were given, and refuse those that it lacks."""
    given = prediction_options(args)
    for name in given:
        if name not in inspect.signature(model.predict).parameters:
            option = name.replace("_", "-")
            raise ValueError(
                f"--{option} does not apply to this model, only to Kriging. Leave it out."
            )
    return given


def _columns_read(model: Any) -> list[str]:
    return getattr(model, "data_", model).design.used


def _mixture_columns(model: Any, data: Any) -> Any:
    """Return `augment`'s new columns. A regression adds its expected responses, which need none."""
    design = model.data_.design
    if model.formula is None:
        # Let it find its columns by name and pass over incomplete rows, as a formula does.
        data, model.formula = _named_as_fitted(model, data), design.formula
    data = data.drop(columns=[c for c in data if str(c).startswith(".") and c not in design.used])
    if not hasattr(model, "predict_response") or design.right is None:
        return model.augment(data).iloc[:, data.shape[1] :]
    expected = model.predict_response(data).add_prefix(".fitted_")
    if any(name not in data for variable in design.left.variables for name in variable.columns):
        return expected
    added = model.augment(data).iloc[:, data.shape[1] :]
    return added.assign(**{name: expected[name].array for name in expected})


def _named_as_fitted(model: Any, data: Any) -> Any:
    """Return the table under the names that a model without a formula gave its variables."""
    names = model.data_.design.used
    if hasattr(model, "feature_names_in_"):
        return data.rename(columns=dict(zip(model.feature_names_in_, names, strict=True)))
    if set(names) <= set(data):
        return data
    if data.shape[1] != len(names):
        raise ValueError(
            f"The model was fitted to {len(names)} unnamed columns, and the table has "
            f"{data.shape[1]}. Give only those, in their order, or name them {', '.join(names)}."
        )
    return data.set_axis(names, axis=1)
