"""Parquet tables, through Polars."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from edge_agent.recordings import dates
from edge_agent.recordings.columns import check_one_sensor, labelled, sliced_dataset
from edge_agent.recordings.dataset import Dataset, check_width
from edge_agent.recordings.selection import Selection, listed
from edge_agent.recordings.text.stamps import stamps_s


def _first_text(series: pl.Series) -> str:
    if not (series.dtype == pl.String or series.dtype.is_temporal()):
        return ""
    return "".join(series.drop_nulls().head(1).cast(pl.String))


def _values(series: pl.Series, epoch_s: float | None, order: str) -> Any:
    if series.dtype in (pl.Duration, pl.Time):
        return series.cast(pl.Duration("ns")).to_physical().to_numpy()
    if epoch_s is None:
        return (series if series.dtype.is_float() else series.cast(pl.Float64)).to_numpy()
    if series.dtype == pl.String:
        return stamps_s(series, order, epoch_s)
    return (series.dt.epoch("ns") - int(epoch_s) * 10**9).to_numpy() / 1e9


def open_parquet(path: Path, selection: Selection) -> list[Dataset]:
    table = pl.scan_parquet(path.absolute(), glob=False)
    check_width(len(table.collect_schema()))
    head, columns, order, words = table.head(100).collect(), [], "ymd", []
    for place, series in enumerate(head):
        column = labelled(series.name, selection)
        if series.dtype.is_numeric():
            columns.append(column)
        elif series.dtype in (pl.Duration, pl.Time):
            columns.append(replace(column, name="time", unit="ns"))
        elif dates.has_date(first := _first_text(series)):
            if series.dtype == pl.String:
                texts = table.select(pl.nth(place)).collect().to_series().drop_nulls()
                order = dates.date_order(first, texts, path.name, selection.date_order)
            epoch_s, zoned = dates.stamp_s(first, order) // 1, dates.has_zone(first)
            columns.append(replace(column, kind="stamp", epoch_s=epoch_s, zoned=zoned))
        else:
            words.append(series.name)
            if not series.dtype.is_nested():
                check_one_sensor(series.name, series.cast(pl.String).fill_null("").to_list())
    places = [pl.nth(head.columns.index(column.heading)) for column in columns]

    def fetch(wanted: Sequence[int], start: int, stop: int) -> list[Any]:
        # Slices take half the memory that Polars' own batches do.
        rows = table.slice(start, stop - start).select(places[i] for i in wanted).collect()
        return [_values(s, columns[i].epoch_s, order) for s, i in zip(rows, wanted, strict=True)]

    length = table.select(pl.len()).collect().item()
    dataset = sliced_dataset(
        str(path), "Parquet", columns, length, lambda: nullcontext(fetch), selection
    )
    return [dataset.noting(f"these columns hold no numbers: {listed(words)}") if words else dataset]
