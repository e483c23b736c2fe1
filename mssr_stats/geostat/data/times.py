"""A column of dates, or of numbers, as times."""

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import is_missing, kind_of, to_numbers, where

ISO = "ISO8601"
_COMPACT = "%Y%m%d"
_DAYS = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
)
_WRITTEN = [day + hour for day in _DAYS for hour in ("", " %H:%M", " %H:%M:%S")]
_EPOCH, _DAY = pd.Timestamp(0, tz="UTC"), pd.Timedelta(days=1)


def date_format(column: pd.Series) -> str | None:
    """Return how a column's dates are written, or None if it holds plain numbers.

    >>> date_format(pd.Series(["31/01/2005", "01/02/2005"]))
    '%d/%m/%Y'
    """
    entries = column[~is_missing(column)].drop_duplicates()
    if kind_of(column) == "numeric" and pd.to_numeric(entries, errors="coerce").notna().all():
        numbers = to_numbers(entries)
        compact = len(numbers) and numbers.min() > 1.5e7 and numbers.max() < 2.2e7
        return _COMPACT if compact and _parsed(entries, _COMPACT).notna().all() else None
    if _parsed(entries, ISO).notna().all():
        return ISO
    readings = {form: _parsed(entries, form) for form in (ISO, *_WRITTEN)}
    whole = [form for form, dates in readings.items() if dates.notna().all()]
    if len(whole) > 1 and not readings[whole[0]].equals(readings[whole[1]]):
        raise ValueError(
            f"The dates in column {column.name!r}, such as {entries.iloc[-1]!r}, could have the "
            "day or the month first. Write them as 2005-01-31, or convert with pandas.to_datetime."
        )
    return max(readings, key=lambda form: readings[form].notna().sum())


def read_times(column: pd.Series, form: str | None) -> np.ndarray:
    """Return times as numbers, NaN where missing. Dates become days since 1970, in UTC."""
    if form is None:
        if kind_of(column) not in ("numeric", "empty"):
            raise ValueError(
                f"The data's times in {column.name!r} are plain numbers, so those of the targets "
                f"must be too, not such as {str(column.dropna().iloc[0])!r}."
            )
        return to_numbers(column)
    dates = _parsed(column, form)
    if form != ISO:
        dates = dates.where(dates.notna(), _parsed(column, ISO))
    if (unread := dates.isna().to_numpy() & ~is_missing(column)).any():
        raise ValueError(
            f"Column {column.name!r} holds {str(column.iloc[unread.argmax()])!r}, which cannot be "
            f"read as a date, in {where(unread, column.index)}. Write dates as 2005-01-31 or "
            "2005-01-31 14:30, or convert them with pandas.to_datetime."
        )
    return ((dates - _EPOCH) / _DAY).to_numpy(float, na_value=np.nan)


def as_dates(days: np.ndarray | np.float64) -> np.ndarray:
    """Return the dates of `read_times`' numbers."""
    return np.rint(days * 86_400_000).astype("datetime64[ms]")


def spell_time(time: float, form: str | None) -> str:
    """Return one of `read_times`' numbers as a date, or as the number that it is."""
    if form is None:
        return f"{time:.10g}"
    return str(pd.Timestamp(as_dates(np.float64(time)))).removesuffix(" 00:00:00")


def describe_times(times: np.ndarray, form: str | None) -> str:
    """Return the span of the times, and how their dates were read."""
    order = {"%d": " (read with the day first)", "%m": " (read with the month first)"}
    span = f"from {spell_time(times.min(), form)} to {spell_time(times.max(), form)}"
    return span if form is None else f"{span}{order.get(form[:2], '')}, in days"


def _parsed(column: pd.Series, form: str) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind != "M":
        column = column.astype(str).str.strip().str.removesuffix(".0")
    return pd.to_datetime(column, format=form, errors="coerce", utc=True).dt.as_unit("us")
