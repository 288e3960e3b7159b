"""The classifier: a model's predictions, accumulated over windows into a standing and alarms."""

import math
from typing import NamedTuple

from pydantic import Field

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.classifier.settings import ClassifierSettings
from edge_agent.detectors.contract import Concern, Finding, Standing
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.litert import LiteRunner, Runner
from edge_agent.inference.model import Model, Prediction
from edge_agent.messages import AlarmType, Condition
from edge_agent.signals import Layout, Window

_SUSPECT = 1.2
"""Damage evidence, in windows, that takes `healthy` away: more than one window can give."""
_CLEARED = 0.5
_LABEL_MEMORY = 0.75
_SHARE_WINDOWS = 20
_SHARE_SUSPECT = 0.2
_SHARE_CLEARED = 0.1
_SHARE_IN_EPISODE = 0.15


class Measurement(NamedTuple):
    prediction: Prediction
    elapsed_s: float


class _Evidence(Checkpoint):
    model: str
    """The bundle that it was gathered with."""
    damage: float = 0.0
    """A window adds from -1 to 1, by its probability of damage under any label."""
    novel: int = 0
    adverse_share: float = 0.0
    """The fading share of judged windows that spoke for damage or were strong and novel."""
    recurring: bool = False
    trust: int = 0
    """Healthy windows less the others, between 0 and the number that earns `healthy`."""
    healthy: bool = False
    suspect: bool = False
    damaged: bool = False
    anomalous: bool = False
    healthy_at_s: float = 0.0
    votes: list[float] = Field(default_factory=list)
    """For each label, a fading sum of its probability in the windows that spoke for damage."""


class Classifier:
    """A ``WindowDetector``. Raises a ``UserError`` if the bundle does not fit the layout."""

    name = "classifier"
    armed = vouches = True

    def __init__(
        self,
        bundle: Bundle,
        layout: Layout,
        settings: ClassifierSettings,
        runner: Runner | None = None,
    ) -> None:
        bundle.check_fit(layout, allow_simulated=settings.allow_simulated_model)
        self._model = Model(bundle, runner or LiteRunner(bundle.model))
        self.spec = bundle.spec
        self._id = bundle.id
        self._settings = settings
        self._labels = bundle.description.labels
        self._names = bundle.description.label_names
        self._healthy = self._names.index(bundle.description.healthy_label)
        self._strong_level = bundle.description.thresholds.strong_level
        self._sound = {self._healthy, *bundle.description.thresholds.doubtful_labels}
        self._damage_reference = bundle.description.thresholds.damage_reference
        self._anomaly_windows = settings.anomaly_windows
        if self.spec.trigger:
            self._valid_for_s = settings.hammer_valid_for_s
        else:
            self._valid_for_s = 3 * self.spec.duration_s + 10
            lasting = math.ceil(settings.anomaly_after_s / self.spec.duration_s)
            self._anomaly_windows = max(self._anomaly_windows, lasting)
        self._evidence = _Evidence(model=self._id)

    def measure(self, window: Window) -> Measurement:
        return Measurement(self._model.assess(window), window.elapsed_s)

    def judge(self, measurement: Measurement) -> Finding:
        prediction, elapsed_s = measurement
        condition: Condition = "unknown"
        label = confidence = None
        doubt = prediction.reason
        shares = [] if prediction.probabilities is None else prediction.probabilities.tolist()
        if prediction.cause is None:
            confidence = max(shares)
            best = shares.index(confidence)
            label = self._names[best]
            if best not in self._sound:
                condition = "damaged"
            elif best != self._healthy:
                doubt = f"the vibration resembles {label}, which the model cannot tell from healthy"
            elif confidence > 0.5:
                condition = "healthy"
            else:
                doubt = "the model finds damage as likely as health"
        strange = prediction.cause == "novel" and prediction.level >= self._strong_level
        if prediction.cause in (None, "unsure") or strange:
            self._weigh_novelty(strange)
            # Doubt about which damage it is, is no doubt that it is damage.
            self._weigh_share(strange or self._weigh_damage(shares) > 0)
        self._weigh_trust(condition == "healthy", elapsed_s)

        evidence = self._evidence
        concern = self._concern()
        standing, reason = self._standing(doubt, concern)
        return Finding(
            condition,
            standing,
            reason,
            self._valid_for_s - (elapsed_s - evidence.healthy_at_s if evidence.healthy else 0.0),
            label=label,
            confidence=confidence,
            declined=doubt or None,
            concerns=(concern,) if concern else (),
            probabilities=dict(zip(self._names, shares, strict=False)),
            scores={
                "damage_evidence": evidence.damage / self._settings.alarm_windows,
                "novelty": prediction.novelty,
                "excitation": prediction.level,
            },
        )

    def _weigh_damage(self, shares: list[float]) -> float:
        evidence, needed = self._evidence, self._settings.alarm_windows
        sound = sum(shares[label] for label in self._sound)
        step = max(1 - sound / (1 - self._damage_reference), -1.0)
        evidence.damage = min(max(evidence.damage + step, 0.0), needed + 1.0)
        if step > 0:
            votes = evidence.votes or [0.0] * len(shares)
            evidence.votes = [
                _LABEL_MEMORY * vote + share for vote, share in zip(votes, shares, strict=True)
            ]
        if evidence.damage >= needed - 0.5:
            evidence.damaged = True
        if evidence.damage > _SUSPECT:
            evidence.suspect = True
        elif evidence.damage < _CLEARED:
            evidence.suspect = evidence.damaged = False
        if not evidence.damage:
            evidence.votes = []
        return step

    def _weigh_share(self, adverse: bool) -> None:
        """Healthy windows cancel the other evidence, so damage that comes and goes needs this."""
        evidence = self._evidence
        evidence.adverse_share += (adverse - evidence.adverse_share) / _SHARE_WINDOWS
        if evidence.damaged or evidence.anomalous:
            # An alarm's episode has its own end, which its length must not put off.
            evidence.adverse_share = min(evidence.adverse_share, _SHARE_IN_EPISODE)
        if not _SHARE_CLEARED <= evidence.adverse_share <= _SHARE_SUSPECT:
            evidence.recurring = evidence.adverse_share > _SHARE_SUSPECT

    def _weigh_novelty(self, strange: bool) -> None:
        evidence = self._evidence
        evidence.novel = min(max(evidence.novel + (1 if strange else -1), 0), self._anomaly_windows)
        if evidence.novel in (0, self._anomaly_windows):
            evidence.anomalous = bool(evidence.novel)

    def _weigh_trust(self, healthy: bool, elapsed_s: float) -> None:
        evidence, needed = self._evidence, self._settings.healthy_windows
        if elapsed_s - evidence.healthy_at_s > self._valid_for_s:
            evidence.trust, evidence.healthy = 0, False
        if healthy:
            evidence.healthy_at_s = elapsed_s
        evidence.trust = min(max(evidence.trust + (1 if healthy else -1), 0), needed)
        if evidence.trust in (0, needed):
            evidence.healthy = bool(evidence.trust)

    def _concern(self) -> Concern | None:
        evidence = self._evidence
        if evidence.damaged:
            votes = evidence.votes
            best = max(set(range(len(votes))) - self._sound, key=votes.__getitem__)
            label = self._labels[best]
            where = f" at {label.location}" if label.location else ""
            explanation = f"the vibration matches the damage state {label.name}{where}"
            severity = label.severity or "major"
            confidence = votes[best] / sum(votes)
            return Concern(
                "damage", severity, explanation, None, label.name, label.location, confidence
            )
        if evidence.anomalous:
            explanation = "strong, lasting vibration fits no state that the model was trained on"
            return Concern("anomaly", "major", explanation)
        return None

    def _standing(self, doubt: str, concern: Concern | None) -> tuple[Standing, str]:
        evidence = self._evidence
        if concern:
            return "suspect", concern.explanation
        if evidence.suspect:
            return "suspect", "evidence of damage is building"
        if evidence.novel > max(2, self._anomaly_windows // 2):
            return "suspect", doubt or "recent vibration fitted no known state"
        if evidence.recurring:
            return "suspect", "damaged or unfamiliar vibration keeps coming back"
        if evidence.healthy:
            return "healthy", "the vibration matches the healthy state"
        return "unknown", doubt or "too few healthy windows so far"

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        """Whoever resets an anomaly has not looked for the damage that is building beside it."""
        kept = {"damage", "votes", "suspect", "damaged"} if alarm_type == "anomaly" else set()
        self._evidence = _Evidence(model=self._id, **self._evidence.model_dump(include=kept))

    def save(self) -> SavedState:
        return self._evidence.dump()

    def restore(self, state: SavedState) -> None:
        if (evidence := _Evidence.load(state)).model == self._id:
            self._evidence = evidence
