"""What a folder's metadata tells of how its records were made, whichever version wrote it.

v3 states `log_compression`. v2 always takes the logarithm, and has no such key. v2p5 has the keys
of its noise and thresholds, and its forks differ: where those don't state it, it is unknown.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, warn

StepData: TypeAlias = dict[str, Any]

CLEAN_CHARGES = {"noise": -1, "min_threshold": None, "max_threshold": None}
"""The keys of v2p5, with the values that change no charge."""

_ORDERS = {
    "X": ("gaussian_noise", "threshold", "log_compress", "scale_nonzero"),
    "y": ("scale_by_percentile",),
}
_KEEP_UNITS = ("cast", "clip", "fill_missing", "gaussian_noise", "threshold")
_USE_THE_MANIFEST = "Use the folder that the build wrote, with its manifest.json."


class DescribedSteps(NamedTuple):
    """A job's steps on X and y.

    Attributes
    ----------
    described
        By type, those that the generator's keys can describe.
    others
        What the key `other_steps` says of the rest.
    """

    described: dict[str, StepData]
    others: list[dict[str, Any]]

    @classmethod
    def of(cls, steps: Sequence[StepData]) -> DescribedSteps:
        found, to_come = cls({}, []), dict(_ORDERS)
        for step in steps:
            for name in _ORDERS:
                if name in _written_by(step):
                    to_come[name] = found._add(step, name, to_come[name])
        for name, left in to_come.items():
            if left:  # it lacks its scaling, so the scales in the metadata are another field's
                found._add({"type": f"no {left[-1]}"}, name, left)
        return found

    def _add(self, step: StepData, name: str, to_come: tuple[str, ...]) -> tuple[str, ...]:
        """Sort one step, and return the types that may still follow it."""
        kind = step["type"]
        turned = "transpose" in self.described
        across_slices = step.get("correlation") and (turned or step.get("axis", 1) != 1)
        if kind in to_come and not across_slices:
            self.described[kind] = step
            return to_come[to_come.index(kind) + 1 :]
        if (kind, name) == ("transpose", "X") and not turned:
            self.described[kind] = step
        elif kind != "cast" or step["dtype"] not in ("float32", "float64"):
            on_input = "log_compress" in to_come or to_come == _ORDERS[name]
            restorable = kind in _KEEP_UNITS or (kind == "function" and on_input)
            facts = {"before_scaling": bool(to_come), "restorable": restorable}
            self.others.append({"type": kind, "field": name, **facts})
        return to_come

    @property
    def charge_keys(self) -> dict[str, Any]:
        """The keys of v2p5 for its noise and thresholds."""
        keys: dict[str, Any] = dict(CLEAN_CHARGES)
        if noise := self.described.get("gaussian_noise"):
            rho = [noise["correlation"]] if noise.get("correlation") else []
            keys["noise"] = [noise.get("mean", 0), noise["std"], *rho]
        if bounds := self.described.get("threshold"):
            keys.update(min_threshold=bounds.get("minimum"), max_threshold=bounds.get("maximum"))
        return keys


def _written_by(step: StepData) -> Sequence[str]:
    if step["type"] == "function":
        return list(step.get("makes") or _ORDERS)
    named = step.get("into") or step.get("field") or step.get("fields", ())
    return [named] if isinstance(named, str) else named


@dataclass(frozen=True)
class Account:
    """One folder's metadata, and `file`, its name for messages."""

    metadata: Mapping[str, Any]
    file: str

    @property
    def stores_raw_charges(self) -> bool:
        """Whether it measured its scales on logarithms, but neither took those nor standardized."""
        return self.metadata.get("raw_charges") is True

    @property
    def logarithm(self) -> bool | None:
        """Whether the records were made from logarithms, or None if the metadata can't tell."""
        if self.stores_raw_charges:
            return False
        if "log_compression" in self.metadata:
            stated = self.metadata["log_compression"]
            return None if isinstance(stated, str) else bool(stated)
        return None if self.metadata.keys() & {*CLEAN_CHARGES, "raw_charges"} else True

    @property
    def charge_keys(self) -> dict[str, Any]:
        """The noise and the thresholds that are in the records."""
        return {key: self.metadata.get(key, clean) for key, clean in CLEAN_CHARGES.items()}

    @property
    def holds_noise(self) -> bool:
        noise = self.metadata.get("noise")
        return isinstance(noise, list) and len(noise) >= 2

    @property
    def question(self) -> str | None:
        """What a user has to add to the metadata before X can be interpreted, if anything."""
        if self.logarithm is not None:
            return None
        return (
            f"{self.file} doesn't tell all that its generator did to the charges: forks of v2p5 "
            'differ on the logarithm. Add one key to that file: "log_compression": true if your '
            'generator\'s prepare_batch_data takes the logarithm, or "raw_charges": true if it '
            "neither does that nor standardizes, as where those lines are commented out. "
            '("log_compression": false would say that it still standardizes with to_standardize.)'
        )

    @property
    def doubts(self) -> tuple[str, ...]:
        """What a reader of the `scalings` should know that they leave out."""
        doubts = [self.question] if self.question else []
        if self.metadata.get("other_steps"):
            doubts.append(f"{self.file} can't describe all steps. {_USE_THE_MANIFEST}")
        return tuple(doubts)

    def scalings(self) -> list[StepData]:
        """Return the steps that `restore` undoes, as a manifest lists them, as far as is known."""
        metadata = self.metadata

        def number(key: str) -> Any:
            value = metadata.get(key, "missing")
            return value[0] if isinstance(value, list) and len(value) == 1 else value

        pixels = {
            "type": "scale_nonzero",
            "field": "X",
            "positive_percentile": number("norm_pos_pctl"),
            "negative_percentile": number("norm_neg_pctl"),
            "measure_only": self.stores_raw_charges or not metadata.get("to_standardize"),
            "mean": number("dataset_mean"),
            "std": number("dataset_std"),
            "positive": number("norm_factor_pos"),
            "negative": number("norm_factor_neg"),
            "minimum": number("dataset_min"),
            "maximum": number("dataset_max"),
        }
        labels = {
            "type": "scale_by_percentile",
            "field": "y",
            "percentile": number("label_scale_pctl"),
            "scale": metadata.get("labels_scale", "missing"),
        }
        steps = [labels] if self.logarithm is None else [pixels, labels]
        if self.logarithm:
            steps.insert(0, {"type": "log_compress", "field": "X"})
        if axes := metadata.get("transpose"):
            steps.append({"type": "transpose", "field": "X", "axes": axes})
        return steps

    def check_restorable(self, name: str) -> None:
        """Raise unless undoing the `scalings` brings a field back to its units."""
        if name == "X":
            self._require_logarithm()
        others = [step for step in self._other_steps if step.get("field") == name]
        self._refuse([step for step in others if not step.get("restorable")])
        if any(step.get("type") == "function" for step in others):
            warn(f"{name!r} is restored to what a function of your own gave.")

    def all_steps(self) -> list[StepData]:
        """Return every step from the input to the records, or raise if some are unknown."""
        self._require_logarithm()
        self._refuse(self._other_steps)
        noise, least, most = self.charge_keys.values()
        steps: list[StepData] = []
        if self.holds_noise:
            options = dict(zip(("mean", "std", "correlation"), noise, strict=False))
            seed = self.metadata.get("noise_seed", 0)
            steps.append({"type": "gaussian_noise", "field": "X", **options, "seed": seed})
        if least is not None:
            steps.append({"type": "threshold", "field": "X", "minimum": least})
        if most is not None:
            steps.append({"type": self._step_above_maximum(), "field": "X", "maximum": most})
        return steps + self.scalings()

    def statistics_for(self, steps: Sequence[StepData]) -> tuple[list[StepData], list[str]]:
        """Return the fitted steps for a job that takes these statistics, and any warnings.

        The job keeps its own noise and thresholds, which change no charge's unit.
        """
        own, warnings = DescribedSteps.of(steps), []
        pixels = own.described.get("scale_nonzero", {"measure_only": True})
        uses_their_scales = not pixels.get("measure_only") and "mean" not in pixels
        if uses_their_scales:
            self._require_logarithm()
        elif self.question:
            warnings.append(f"Only the labels' scales are taken. {self.question}")
        self._refuse([step for step in self._other_steps if step.get("before_scaling")])
        if self.stores_raw_charges and uses_their_scales:
            raise DaskshardError(
                f"{self.file} has scales of logarithms, and its records are raw charges. To make "
                "more like them, neither standardize nor take the logarithm."
            )
        theirs, ours = self.charge_keys, own.charge_keys
        if differing := [key for key in theirs if theirs[key] != ours[key]]:
            there = listing(f"{key} {theirs[key]}" for key in differing)
            here = listing(f"{key} {ours[key]}" for key in differing)
            warnings.append(
                f"The scales in {self.file} were measured with {there}, and this job has {here}. "
                "For charges like that folder's, give both the same."
            )
        if self._other_steps:
            warnings.append(
                f"{self.file} gives its scales, but its records also went through "
                f"{_names(self._other_steps)}. Check that this job does the same."
            )
        first = [own.described[kind] for kind in _ORDERS["X"][:2] if kind in own.described]
        scalings = self.scalings()
        if self.stores_raw_charges:  # so that the job hands on no scales of logarithms as its own
            scalings = [step for step in scalings if step["type"] != "scale_nonzero"]
        return first + scalings, warnings

    @property
    def unknown_cuts(self) -> str | None:
        """Why the choice of rows can't be repeated, if it can't."""
        if self.metadata.get("select_contained"):
            return "the generator doesn't record by which column it chose contained clusters"
        if self.metadata.get("other_cuts"):
            return "the build had cuts that only its manifest.json records"
        return None

    @property
    def _other_steps(self) -> list[dict[str, Any]]:
        listed = self.metadata.get("other_steps", [])
        if isinstance(listed, list) and all(isinstance(step, dict) for step in listed):
            return listed
        raise DaskshardError(f"{self.file} is damaged in other_steps. {_USE_THE_MANIFEST}")

    def _require_logarithm(self) -> None:
        if self.question:
            raise DaskshardError(self.question)

    def _refuse(self, others: Sequence[dict[str, Any]]) -> None:
        if others:
            raise DaskshardError(
                f"{self.file} can't describe all steps of its records: they went through "
                f"{_names(others)}. {_USE_THE_MANIFEST}"
            )

    def _step_above_maximum(self) -> str:
        became = self.metadata.get("above_max_threshold")
        if became not in ("zero", "clip"):
            raise DaskshardError(
                f"{self.file} doesn't tell what became of charges above max_threshold, and "
                'generators differ. Add one key to that file: "above_max_threshold": "zero" if '
                'yours sets them to 0, or "above_max_threshold": "clip" if to the threshold.'
            )
        return "threshold" if became == "zero" else "clip"


def _names(others: Sequence[dict[str, Any]]) -> str:
    return listing((f"{step.get('type')} of {step.get('field')!r}" for step in others), 4)
