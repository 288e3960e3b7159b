"""Scores a bundle on a manifest, exactly as the agent would run it and without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle
from edge_agent.recordings import Selection
from edge_convert.evaluation import Evaluation, Outcomes, summarise
from edge_convert.manifest import Manifest, name_key, read_manifest
from edge_convert.progress import track
from edge_convert.records import Opened, open_records
from edge_convert.replaying import Replayer


def evaluate(
    bundle: Bundle, manifest: Manifest | Path, selection: Selection | None = None
) -> Evaluation:
    """Score every record of the manifest. Labels that the model lacks count as wrong."""
    if not isinstance(manifest, Manifest):
        manifest = read_manifest(manifest)
    about, spec = bundle.description, bundle.spec
    expected = Selection(about.origin.sample_rate_hz, spec.channels, spec.slow or None)
    records = open_records(manifest, selection or Selection(), expected)
    for each in records:
        try:
            bundle.check_fit(each.layout)
        except UserError as error:
            raise UserError(f"{each.record.path.name}: {error}") from error
    replayer = Replayer(bundle, records[0].layout)

    names = set(map(name_key, about.label_names))
    strange = [label.name for label in manifest.labels if name_key(label.name) not in names]
    labels = [*about.label_names, *strange]
    numbers = {name_key(name): number for number, name in enumerate(labels)}
    groups: dict[str, int] = {}
    rows, windows, alarms = [], [], []
    for number, each in enumerate(track(records, "Scoring")):
        label = numbers[name_key(each.record.label)]
        judged, alarm = replayer.replay(each, label)
        rows += [(label, number, groups.setdefault(each.record.group, len(groups)))] * len(judged)
        windows += judged
        alarms.append(alarm)
    if all(np.isnan(each.probabilities[0]) for each in windows):
        raise UserError(
            f"{manifest.path} gives no window of {spec.duration_s:g} s with enough good sensors"
            f"{' after a hammer blow' if spec.trigger else ''}; check the records and their lengths"
        )
    true, scored, group_numbers = np.transpose(rows)
    _, temperatures_c, int8, conditions, causes = map(np.array, zip(*windows, strict=True))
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
        simulated=any(each.playlist.synthetic for each in records),
        split="manifest",
        folds=1,
        notes=notes,
    )


def _familiarity(bundle: Bundle, records: Sequence[Opened]) -> list[str]:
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
