"""Splitting a formula into sides, terms and variables. Nothing here reads data."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<quoted>`[^`]*`)
      | (?P<string>"[^"]*"|'[^']*')
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
      | (?P<name>\w[\w.]*|\.[\w.]+)
      | (?P<symbol>\*\*|[<>=!]=|%%|%/%|%in%|\S)""",
    re.VERBOSE,
)
_MAX_NESTING = 50
_SPECIAL = ("%%", "%/%", "%in%")


class Token(NamedTuple):
    """A word or symbol of a formula, with the white space typed before it."""

    kind: str
    text: str
    space: str = ""

    @property
    def column(self) -> str | None:
        """The column that this token would name."""
        return {"quoted": self.text[1:-1], "name": self.text}.get(self.kind)


Tokens = list[Token]


def sides(formula: str) -> tuple[Tokens, Tokens]:
    """Return the tokens left and right of the tilde."""
    if not isinstance(formula, str):
        raise ValueError(
            f"The formula must be text such as '~ a + b' or '~ .', not a {type(formula).__name__}."
            " It comes before the data."
        )
    tokens, end, depth = [], 0, 0
    for match in _TOKEN.finditer(formula):
        tokens.append(Token(str(match.lastgroup), match[0], formula[end : match.start()]))
        end = match.end()
        depth += _nesting(tokens[-1])
        if depth < 0:
            break
        if depth > _MAX_NESTING:
            raise ValueError(f"The formula nests more than {_MAX_NESTING} parentheses.")
        if match[0] in ("`", "'", '"'):
            raise ValueError(f"The formula {formula!r} has an unclosed {match[0]} quote.")
    if depth:
        raise ValueError(f"The parentheses in the formula {formula!r} do not match.")
    parts = [part for _, part in split(tokens, "~")]
    if len(parts) != 2 or not parts[1]:
        raise ValueError(
            f"The formula {formula!r} needs one '~' with terms after it, "
            "as in '~ a + b', '~ .' or 'y ~ x'."
        )
    return parts[0], parts[1]


def split(tokens: Tokens, *separators: str) -> list[tuple[str, Tokens]]:
    """Split outside parentheses; return each part with the separator before it."""
    parts: list[tuple[str, Tokens]] = [("", [])]
    depth = 0
    for token in tokens:
        depth += _nesting(token)
        if depth == 0 and token.text in separators:
            parts.append((token.text, []))
        else:
            parts[-1][1].append(token)
    return parts


def signed_terms(tokens: Tokens) -> list[tuple[str, Tokens]]:
    """Return the parts that are added ("+") and removed ("-"), in order."""
    parts = split(tokens, "+", "-")
    if not parts[0][1]:
        parts = parts[1:]
    if not all(part for _, part in parts):
        raise ValueError(f"A term is missing beside a '+' or '-' in {spell(tokens)!r}.")
    return [(sign or "+", part) for sign, part in parts]


def atoms(tokens: Tokens) -> Iterator[Tokens]:
    """Yield the tokens one by one, but a whole function call at once."""
    start = 0
    while start < len(tokens):
        stop = start + 1
        if tokens[start].kind == "name" and [t.text for t in tokens[stop : stop + 1]] == ["("]:
            stop, depth = stop + 1, 1
            while depth:
                depth += _nesting(tokens[stop])
                stop += 1
        yield tokens[start:stop]
        start = stop


def arguments(tokens: Tokens, *functions: str) -> list[Tokens] | None:
    """Return the arguments if the tokens are one call of one of the functions."""
    if len(tokens) < 3 or tokens[0].text not in functions or next(atoms(tokens)) != tokens:
        return None
    return [part for _, part in split(tokens[2:-1], ",")]


def bracket_special_operators(tokens: Tokens) -> Tokens:
    """Put `a %% b` and its like in parentheses: in R they bind tighter than `*` and `/`.

    Only powers and signs bind tighter still.

    >>> spell(bracket_special_operators(sides("~ 2 * -h^2 %% 24 / 24")[1]))
    '2 *( -h^2 %% 24) / 24'
    """
    result: Tokens = []
    starts = [0]  # at each depth, where the operand that is being read began
    pending = [False]  # and whether a bracket of ours is open there

    def close() -> None:
        result.extend([Token("symbol", ")")] * pending[-1])
        pending[-1] = False

    for before, token in zip([Token("symbol", "("), *tokens], tokens, strict=False):
        is_sign = token.text in ("+", "-") and before.kind == "symbol" and before.text != ")"
        if token.text in _SPECIAL:
            close()
            result.insert(starts[-1], Token("symbol", "("))
            pending[-1] = True
        elif token.text == "(":
            starts, pending = [*starts, len(result) + 1], [*pending, False]
        elif token.text == ")":
            close()
            starts, pending = starts[:-1], pending[:-1]
        elif token.kind == "symbol" and token.text not in ("^", "**") and not is_sign:
            close()
            starts[-1] = len(result) + 1
        result.append(token)
    close()
    return result


def spell(tokens: Tokens) -> str:
    """Return the tokens as they were typed."""
    return "".join(token.space + token.text for token in tokens).strip()


def code_columns(formula: str) -> list[str]:
    """Return the columns whose values are only names: those in `factor()`, and after `|`.

    >>> code_columns("y ~ factor(a):x + log(b) | id")
    ['id', 'a']
    """
    left, right = sides(formula)
    found = [part for sign, part in split(right, "|") if sign]
    for atom in atoms([*left, *right]):
        found += arguments(atom, "factor", "as.factor", "C") or []
    return [name for part in found if len(part) == 1 and (name := part[0].column)]


def quote(name: str) -> str:
    """Return a column's name as a formula spells it."""
    return name if name.isidentifier() else f"`{name}`"


def _nesting(token: Token) -> int:
    return (token.text == "(") - (token.text == ")")
