"""Scores a bundle on a manifest, exactly as the agent would run it and without TensorFlow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle
from edge_agent.offline.processes import process_pool, quickest_context
from edge_agent.recordings import Selection
from edge_convert.evaluation import Evaluation, Outcomes, RecordAlarm, summarise
from edge_convert.manifest import Manifest, Record, name_key, read_manifest
from edge_convert.progress import track_some
from edge_convert.records import open_records
from edge_convert.replaying import Judged, Replayer, columns

_FILES_A_CORE = 4
"""Fewer are scored before another process would have started."""


class _Scored(NamedTuple):
    """One record."""

    windows: list[Judged]
    alarm: RecordAlarm
    fingerprints: tuple[int, int]
    synthetic: bool


class _Scorer:
    """Opens and replays the records of one file at a time."""

    def __init__(
        self, bundle: Bundle, manifest: Manifest, selection: Selection, numbers: dict[str, int]
    ) -> None:
        """``numbers`` are those of the labels, by their keys."""
        self._bundle, self._manifest = bundle, manifest
        self._selection, self._numbers = selection, numbers
        self._replayer: Replayer | None = None

    def __call__(self, records: tuple[Record, ...]) -> list[_Scored]:
        bundle, spec, scored = self._bundle, self._bundle.spec, []
        rate_hz = bundle.description.origin.sample_rate_hz
        expected = Selection(rate_hz, spec.channels, spec.slow or None)
        for each in open_records(
            replace(self._manifest, records=records), self._selection, expected
        ):
            try:
                bundle.check_fit(each.layout)
            except UserError as error:
                raise UserError(f"{each.record.path.name}: {error}") from error
            self._replayer = self._replayer or Replayer(bundle, each.layout)
            judged = self._replayer.replay(each, self._numbers[name_key(each.record.label)])
            scored.append(_Scored(*judged, each.fingerprints, each.playlist.synthetic))
        return scored


_workers_scorer: list[_Scorer] = []
"""A worker's own, so that it is sent the bundle, and loads the model, only once."""


def _equip(scorer: _Scorer) -> None:
    _workers_scorer.append(scorer)


def _score_in_worker(records: tuple[Record, ...]) -> list[_Scored]:
    return _workers_scorer[0](records)


def _score(scorer: _Scorer, records: Sequence[Record], jobs: int) -> Iterator[_Scored]:
    files = [tuple(own) for _, own in groupby(records, lambda record: record.path)]
    if (jobs := min(jobs, math.ceil(len(files) / _FILES_A_CORE))) < 2:
        yield from track_some(chain.from_iterable(map(scorer, files)), len(records), "Scoring")
        return
    with process_pool(jobs, quickest_context(), partial(_equip, scorer)) as pool:
        scored = chain.from_iterable(pool.map(_score_in_worker, files))
        yield from track_some(scored, len(records), "Scoring")


def evaluate(
    bundle: Bundle, manifest: Manifest | Path, selection: Selection | None = None, jobs: int = 1
) -> Evaluation:
    """Score every record of the manifest. Labels that the model lacks count as wrong."""
    if not isinstance(manifest, Manifest):
        manifest = read_manifest(manifest)
    about, spec = bundle.description, bundle.spec
    names = set(map(name_key, about.label_names))
    strange = [label.name for label in manifest.labels if name_key(label.name) not in names]
    labels = [*about.label_names, *strange]
    numbers = {name_key(name): number for number, name in enumerate(labels)}
    scorer = _Scorer(bundle, manifest, selection or Selection(), numbers)
    records = list(_score(scorer, manifest.records, jobs))
    groups: dict[str, int] = {}
    rows, windows = [], []
    for number, (record, each) in enumerate(zip(manifest.records, records, strict=True)):
        group = groups.setdefault(record.group, len(groups))
        rows += [(each.alarm.label, number, group)] * len(each.windows)
        windows += each.windows
    if all(np.isnan(each.probabilities[0]) for each in windows):
        raise UserError(
            f"{manifest.path} gives no window of {spec.duration_s:g} s with enough good sensors"
            f"{' after a hammer blow' if spec.trigger else ''}; check the records and their lengths"
        )
    true, scored, group_numbers = np.transpose(rows)
    temperatures_c, int8, conditions, causes = columns(windows)
    alarms = [each.alarm for each in records]
    outcomes = Outcomes(
        true, scored, group_numbers, temperatures_c, conditions, causes, int8, alarms=alarms
    )

    notes = _familiarity(bundle, records)
    if strange:
        notes.append(f"The model was not trained on {', '.join(strange)}: these count as wrong.")
    if short := len(records) - len(np.unique(scored)):
        notes.append(f"{short} of the records gave no window of {spec.duration_s:g} s to score.")
    return summarise(
        outcomes,
        labels,
        about.healthy_label,
        simulated=any(each.synthetic for each in records),
        split="manifest",
        folds=1,
        notes=notes,
    )


def _familiarity(bundle: Bundle, records: Sequence[_Scored]) -> list[str]:
    same, file = np.isin([each.fingerprints for each in records], bundle.arrays["records"]).T
    notes = []
    if same.any():
        notes.append(
            f"{same.sum()} of these {len(records)} records were among the model's training data, "
            "in whole or part, so the scores flatter it."
        )
    if related := np.count_nonzero(file & ~same):
        notes.append(
            f"{related} of these {len(records)} records come from files that the model was "
            "trained on, so the scores may flatter it."
        )
    return notes or ["None of these records was among the model's training data."]
