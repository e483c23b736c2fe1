"""The formula in a pickle of version 0.1.0, as the state that `Design.from_state` takes.

The functions read the attributes of stand-ins for that version's objects.
"""

import ast
from typing import Any

import numpy as np

# The classes that such a formula holds, by module: those to stand in for, and the nodes of its
# expressions' syntax trees, which are inert.
FORMULA_CLASSES = {
    ("mssr_stats.formula.result", "Design"),
    ("mssr_stats.formula.terms", "Responses"),
    ("mssr_stats.formula.terms", "Predictors"),
    ("mssr_stats.formula.variables", "Variable"),
    ("mssr_stats.formula.expressions", "Expression"),
}
SYNTAX_CLASSES = {
    ("ast", name)
    for group in (
        ("Name", "Load", "Constant", "Call", "keyword", "BinOp", "UnaryOp", "BoolOp", "Compare"),
        ("Add", "Sub", "Mult", "Div", "Pow", "Mod", "USub", "UAdd", "Not", "And", "Or"),
        ("Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"),
    )
    for name in group
}
_UNCHANGED = (
    *("formula", "predictor_names", "used", "left_out", "steps", "column_steps", "notes"),
    *("n_rows", "dropped", "weight_column"),
)
_ROWS = ("response", "predictors", "labels", "also", "weights", "rows", "index")


def design_state(old: Any) -> dict[str, Any]:
    """Return the state, rows included, of an old `Design`."""
    right = old._predictors and {
        "variables": {alias: _variable(v) for alias, v in old._predictors.variables.items()},
        "terms": old._predictors.terms,
    }
    return {name: getattr(old, name) for name in _UNCHANGED} | {
        "left": [_variable(variable) for variable in old._responses.variables],
        "right": right,
        "table_columns": old._table_columns,
        "unnamed": old._from_array,
        "n_used": len(old.rows),
        "n_incomplete": int(np.isnan(old.response).any(axis=1).sum()),
        "weighted": old.weights is not None,
        "mixing": old.mixing and design_state(old.mixing),
        "rows": {name: getattr(old, name) for name in _ROWS},
    }


def _variable(old: Any) -> dict[str, Any]:
    return {
        "name": old.name,
        "columns": old.columns,
        "expression": old.expression and _expression(old.expression),
        "is_factor": old.is_factor,
        "levels": None if old.levels is None else list(old.levels),
    }


def _expression(old: Any) -> dict[str, Any]:
    """The code comes from the tree, so that the model keeps the precedence it was fitted with."""
    calls = sorted(node.col_offset for node in ast.walk(old.tree) if isinstance(node, ast.Call))
    learnt = [_constants(old.state.get(offset, {})) for offset in calls]
    code = ast.unparse(old.tree)
    return {"text": old.text, "code": code, "columns": old.columns, "learnt": learnt}


def _constants(old: dict[str, Any]) -> dict[str, Any]:
    if "poly" not in old:
        return {name: float(value) for name, value in old.items()}
    recurrence = {name: [float(c[k]) for k in sorted(c)] for name, c in old["poly"].items()}
    return {"raw": "scale" not in old} | _constants(old.get("scale", {})) | recurrence
