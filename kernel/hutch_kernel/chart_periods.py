"""The dates of a regular time series. pandas plots only each one's period, so 31 January becomes January."""

import functools
import sys
from contextlib import suppress
from typing import Any

_DATES = "_hutch_dates"


def install() -> None:
    accessor = sys.modules["pandas"].plotting.PlotAccessor
    plot = accessor.__call__

    @functools.wraps(plot)
    def plot_noting_dates(self: Any, *args: Any, **kwargs: Any) -> Any:
        drawn = plot(self, *args, **kwargs)
        with suppress(Exception):  # Another backend, or another kind of plot.
            _note_dates(self._parent, kwargs.get("x"), drawn)
        return drawn

    accessor.__call__ = plot_noting_dates


def dates_of(line: Any) -> list[str] | None:
    """One for each of the line's points, if pandas drew it from dates and it still shows those."""
    dates, ordinals = vars(line).get(_DATES), line.get_xydata()[:, 0]
    if dates is None or len(dates) != len(ordinals):
        return None
    for end in 0, -1:
        period = sys.modules["pandas"].Period(ordinal=round(ordinals[end]), freq=line.axes.freq)
        if not period.start_time <= dates[end].tz_localize(None) <= period.end_time:
            return None
    return [date.isoformat() for date in dates]


def _note_dates(data: Any, x: Any, drawn: Any) -> None:
    pandas = sys.modules["pandas"]
    figure = (drawn.flat[0] if hasattr(drawn, "flat") else drawn).figure
    lines = [line for axes in figure.axes if hasattr(axes, "freq") for line in axes.lines]
    if not lines:
        return
    index = data.index if x is None else pandas.Index(data[x] if x in data.columns else data.iloc[:, x])
    for line in lines:
        vars(line).setdefault(_DATES, index if isinstance(index, pandas.DatetimeIndex) else None)
