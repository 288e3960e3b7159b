"""From a manifest to a scored int8 bundle."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from edge_agent import __version__
from edge_agent.errors import UserError, needs_extra
from edge_agent.features.spectra import MAX_FFT
from edge_agent.inference.bundle import Bundle, check_replaceable, save_bundle
from edge_agent.inference.description import MAX_CHANNELS, MAX_WINDOW_VALUES, Label, Origin
from edge_agent.signals import WindowSpec
from edge_convert.caveats import HOW_SPLIT, caveats
from edge_convert.confounding import temperatures_tell_label
from edge_convert.dataset import Indices, TooFewWindowsError, cut_dataset
from edge_convert.evaluation import Evaluation, Outcomes, summarise
from edge_convert.holdout import Pieces, alarms_of_pieces, check_int8_loss, score_held_out
from edge_convert.manifest import Manifest, name_key, read_manifest
from edge_convert.options import IMAGE_OPTIONS, Options
from edge_convert.packing import pack, with_essential_sensors
from edge_convert.progress import say, track_some
from edge_convert.recipes import find_recipe
from edge_convert.recipes.contract import Fitted, Job, Plan, Recipe
from edge_convert.records import Opened, open_records
from edge_convert.survey import Survey, survey

_SHORT_WINDOW_ACCURACY = 0.99
"""A window is shortened for the sake of alarms only where that costs next to nothing."""


class _WindowTooShortError(UserError):
    """A longer window may help."""


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    evaluation: Evaluation


def train(
    manifest: Manifest | Path,
    options: Options | None = None,
    out: Path | None = None,
    recipe: Recipe | None = None,
) -> Trained:
    """Train, convert and score. With ``out`` the bundle is saved, and an interrupted run resumes.

    ``recipe`` takes the place of the one that the options name.
    """
    options = options or Options()
    if not isinstance(manifest, Manifest):
        manifest = read_manifest(manifest)
    if len(manifest.labels) < 2:
        raise UserError(
            f"{manifest.path} has one label, and a classifier needs two; "
            "for healthy data alone use: edge-agent baseline learn"
        )
    if out:
        check_replaceable(out)
    healthy = manifest.healthy_label(options.healthy)
    opening = open_records(manifest, options.selection)
    records = list(track_some(opening, len(manifest.records), "Opening"))
    seen = survey(records, options)
    recipe = recipe or find_recipe(options.recipe)
    given = [name for name in IMAGE_OPTIONS if getattr(options, name) is not None]
    if given and not recipe.takes_image_options:
        raise UserError(f"--{given[0].replace('_', '-')} is for the sst recipes; leave it out")

    def attempt(window_s: float | None, least_accuracy: float = 0) -> Trained:
        asked = replace(options, window_s=window_s)
        return _train(manifest, records, seen, healthy, recipe, asked, out, least_accuracy)

    if options.window_s or seen.trigger or not recipe.may_shorten_window:
        return attempt(options.window_s)
    if (window_s := seen.alarming_window_s) < seen.window_s:
        say(f"A record can raise an alarm with windows of {window_s:g} s, so those are tried")
        # Where the state changes within a file, a long window would straddle two of them.
        states = {(each.path, each.label) for each in manifest.records}
        brief = len(states) > len({path for path, _ in states})
        try:
            return attempt(window_s, 0 if brief else _SHORT_WINDOW_ACCURACY)
        except (_WindowTooShortError, TooFewWindowsError):
            say(f"They are too short to tell the states apart; taking {seen.window_s:g} s")
    try:
        return attempt(None)
    except TooFewWindowsError:
        if (window_s := seen.short_window_s(records)) >= seen.window_s:
            raise
    say(f"The records are too few for windows of {seen.window_s:g} s; taking {window_s:g} s")
    return attempt(window_s)


def _train(
    manifest: Manifest,
    records: Sequence[Opened],
    seen: Survey,
    healthy: str,
    recipe: Recipe,
    options: Options,
    out: Path | None,
    least_accuracy: float,
) -> Trained:
    plan = recipe.plan(seen, options)
    labels = _in_order(manifest, plan)

    with needs_extra("train", "training"):
        from threadpoolctl import threadpool_limits

    # NumPy and SciPy each have a pool of BLAS threads. On small matrices they only spin.
    with _workshop(out, records, options) as folder, threadpool_limits(1, "blas"):
        dataset = cut_dataset(
            records,
            tuple(label.name for label in labels),
            _spec(seen, plan),
            folder,
            enough_windows=0 if options.random_split else recipe.enough_windows,
            most_shifts=recipe.most_shifts,
            use_temperature=options.use_temperature and recipe.takes_temperatures,
        )
        if temperatures_tell_label(dataset) and not recipe.needs_temperatures:
            dataset = replace(dataset, hides_temperatures=True)
        job = Job(dataset, seen, plan, options, folder, folder)
        trained = _Run(recipe, job, manifest, records, labels, healthy).complete(least_accuracy)
        if out:
            save_bundle(trained.bundle, out)
    return trained


def _in_order(manifest: Manifest, plan: Plan) -> Sequence[Label]:
    if plan.labels is None:
        return manifest.labels
    labels = {name_key(label.name): label for label in manifest.labels}
    if sorted(name_key(name) for name in plan.labels) != sorted(labels):
        names = ", ".join(label.name for label in manifest.labels)
        raise UserError(f"the model's labels must be those of the manifest, in any order: {names}")
    return [labels[name_key(name)] for name in plan.labels]


def _spec(seen: Survey, plan: Plan) -> WindowSpec:
    if len(seen.channels) > MAX_CHANNELS:
        raise UserError(f"a model takes at most {MAX_CHANNELS} channels; choose with --channels")
    most = min(MAX_FFT, MAX_WINDOW_VALUES // len(seen.channels))
    if not 32 <= plan.n_samples <= most:
        raise (UserError if plan.n_samples > most else _WindowTooShortError)(
            f"a window would hold {plan.n_samples} samples, and may hold 32 to {most}; "
            "change --window"
        )
    names = tuple(channel.name for channel in seen.channels)
    return WindowSpec(names, plan.sample_rate_hz, plan.n_samples, seen.temperatures, seen.trigger)


@contextmanager
def _workshop(out: Path | None, records: Sequence[Opened], options: Options) -> Iterator[Path]:
    """A folder for this very run, which stays behind only if the run is interrupted."""
    if out is None:
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
        return
    inputs = [(each.record, each.record.path.stat().st_mtime_ns) for each in records]
    weights = Path(options.weights or "imagenet").expanduser()
    changed_ns = weights.stat().st_mtime_ns if weights.is_file() else None
    key = hashlib.sha256(repr((__version__, options, inputs, changed_ns)).encode()).hexdigest()[:16]
    root = out.with_name(f"{out.name}.edge-convert-work")
    if (root / key).exists():
        say(f"Resuming the interrupted run in {root}")
    else:
        shutil.rmtree(root, ignore_errors=True)
        (root / key).mkdir(parents=True)
    try:
        yield root / key
    except UserError:
        shutil.rmtree(root, ignore_errors=True)
        raise
    shutil.rmtree(root, ignore_errors=True)


@dataclass(frozen=True)
class _Run:
    recipe: Recipe
    job: Job
    manifest: Manifest
    records: Sequence[Opened]
    labels: Sequence[Label]
    healthy: str

    def complete(self, least_accuracy: float) -> Trained:
        dataset, options = self.job.dataset, self.job.options
        everything = np.arange(len(dataset.labels))
        wanted = options.folds or self.recipe.folds
        folds = self.job.split(everything, wanted or 5)
        self._announce()
        parts, pieces = [], Pieces()
        for number, held_out in enumerate(folds.folds if wanted else folds.folds[:1]):
            learned = folds.without(number)
            fitted, bundle = self._fit(learned, f"fold-{number}")
            parts.append(
                score_held_out(bundle, fitted, learned, held_out, self.records, self.job, pieces)
            )
            if (accuracy := Outcomes.joined(parts).accuracy) < least_accuracy:
                raise _WindowTooShortError(f"only {accuracy:.1%} of the windows are right")
        outcomes = Outcomes.joined(parts)
        notes = [HOW_SPLIT[folds.kind], *check_int8_loss(outcomes)]
        if wanted:
            bundle = self._fit(everything, "all")[1]
            notes.append(
                f"The scores are of {len(parts)} models, each on the fold that it had not seen. "
                "The bundle holds one more, trained on everything."
            )
        bundle = with_essential_sensors(bundle, dataset)
        notes += caveats(bundle.description, dataset, self.records)
        alarms = chain(outcomes.alarms, alarms_of_pieces(bundle, pieces, self.records, dataset))
        # Windows drawn at random make no stretch that an alarm could build over.
        outcomes = replace(outcomes, alarms=[] if options.random_split else list(alarms))
        evaluation = summarise(
            outcomes,
            dataset.label_names,
            self.healthy,
            simulated=bundle.description.origin.simulated,
            split=folds.kind,
            folds=len(parts),
            notes=notes,
        )
        about = bundle.description.model_copy(
            update={"evaluation": evaluation.model_dump(mode="json")}
        )
        return Trained(replace(bundle, description=about), evaluation)

    def _announce(self) -> None:
        dataset, spec = self.job.dataset, self.job.dataset.spec
        blows = f" after blows of {spec.trigger.level:g} or more" if spec.trigger else ""
        watched = "{:g} to {:g} Hz".format(*self.job.survey.band_hz)
        say(
            f"{self.recipe.name}: {np.count_nonzero(~dataset.extra)} windows of "
            f"{spec.duration_s:g} s at {spec.sample_rate_hz:g} Hz{blows}; band {watched}; "
            f"channels {', '.join(spec.channels)}; "
            f"thermometers {', '.join(spec.slow) or 'none'}"
        )

    def _fit(self, indices: Indices, name: str) -> tuple[Fitted, Bundle]:
        job = replace(self.job, work_dir=self.job.cache_dir / name)
        job.work_dir.mkdir(exist_ok=True)
        dataset, options = job.dataset, job.options
        counts = np.bincount(dataset.labels[dataset.whole(indices)], minlength=len(self.labels))
        if counts.min() < 2:
            raise TooFewWindowsError(
                f"too few windows of {dataset.label_names[counts.argmin()]} with every sensor and "
                "thermometer working are left to learn from; add records, shorten --window, or "
                "leave a sensor out with --channels or --no-temperature"
            )
        fitted = self.recipe.fit(indices, job)
        used = np.unique(dataset.records[indices])
        asked = {key: value for key, value in vars(options).items() if value is not None}
        if options.weights:
            asked["weights"] = Path(options.weights).name
        origin = Origin(
            simulated=any(each.playlist.synthetic for each in self.records),
            recipe=self.recipe.name,
            manifest=self.manifest.path.name,
            sample_rate_hz=job.survey.sample_rate_hz,
            records=len(used),
            groups=len(np.unique(dataset.groups[indices])),
            windows=len(indices),
            made_with=f"edge-convert {__version__}",
            options={key: asked[key] for key in asked if key not in ("selection", "recipe")},
        )
        bundle = pack(
            fitted,
            indices,
            job,
            labels=self.labels,
            healthy_label=self.healthy,
            origin=origin,
            calibration_count=self.recipe.calibration_count,
        )
        prints = np.unique([self.records[number].fingerprints for number in used])
        return fitted, replace(bundle, arrays={**bundle.arrays, "records": prints})
