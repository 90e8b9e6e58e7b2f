"""One model in an evaluation, with what it has scored so far."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from onnxfit.data.datasets.dataset import Classes, Example, Numbering, some_of
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.pipeline.scores import ClassScore, Mistake, ModelScore
from onnxfit.text import counted
from onnxfit.vision.class_map import ClassMap, match_classes
from onnxfit.vision.labels import name_of
from onnxfit.vision.scorer import Answer, noise
from onnxfit.vision.task import Predictor, Task

_WORST = 6
_ENOUGH = 10  # Things seen, before their confusion counts as a sign of anything.
_NEARLY_ALL = 0.8
_NEXT_TO_NOTHING = 0.01


class ScoredModel:
    def __init__(self, name: str, path: Path | None, task: Task, predictor: Predictor, *, half: bool) -> None:
        self.name, self.path, self.task, self.predictor, self.half = name, path, task, predictor, half
        self.scorer, self._agreement = task.scorer(), task.scorer()
        self._runner = predictor.model.runner(half=half)
        self._from_data: ClassMap | None = None
        self._from_first: ClassMap | None = None  # None for the first itself, and for a model with other classes.
        self._worst: list[tuple[int, Mistake]] = []
        self._confusions = Counter[tuple[int, int]]()
        self._not_finite = 0

    def match_data(self, classes: Classes) -> None:
        try:
            self._from_data = match_classes(classes, self.predictor.classes, self.predictor.names)
        except UsageError as error:
            raise UsageError(f"the classes of {self.name} do not match the data set's: {error}") from error

    def match_first(self, first: "ScoredModel") -> bool:
        """Whether it has all the classes of the first model."""
        own, other = self.predictor, first.predictor
        count = len(other.names or ()) or other.classes or len(own.names or ()) or own.classes
        if not count or (count == (len(own.names or ()) or own.classes or count) and not (own.names and other.names)):
            self._from_first = ClassMap({}, "by number")
            return True
        used, names = dict.fromkeys(range(count), Path(first.name)), dict(enumerate(other.names or ()))
        classes = Classes(numbering=Numbering.INDEX, used=used, names=names, count=count)
        try:
            self._from_first = match_classes(classes, own.classes, own.names)
        except UsageError:
            return False
        return True

    def answer(self, picture: Array) -> Answer:
        answer, is_finite = self.predictor.answer(self._runner, picture)
        self._not_finite += not is_finite
        return answer

    def add(self, example: Example, truth: Answer, answer: Answer, reference: Answer, allowance: int) -> int:
        """Returns how wrong the answer is. `reference` is the first model's as labels, which was `allowance` wrong."""
        if self._from_first:
            reference = self.task.renumbered(reference, self._from_first.to_model)
        if self._from_data and self._from_first:
            self._agreement.add(reference, answer)
        truth = self.task.renumbered(truth, self._from_data.to_model) if self._from_data else reference
        loss = self.scorer.add(truth, answer)
        self._confusions.update(self.task.confusions(truth, answer))
        if loss > allowance:
            self._worst.append((loss - allowance, Mistake(example.picture, truth, answer)))
            self._worst = sorted(self._worst, key=lambda entry: -entry[0])[:_WORST]
        return loss

    @cached_property
    def resampled(self) -> Array:
        return self.scorer.resampled()

    def score(self, first: "ScoredModel", classes: Classes | None) -> ModelScore:
        scorer, predictor, metrics = self.scorer, self.predictor, self.scorer.metrics()
        is_later, has_noise, main = self is not first, len(scorer) > 1, next(iter(metrics))
        agreement = self._agreement.metrics()[main] if len(self._agreement) else np.nan
        agreement = metrics[main] if is_later and classes is None else agreement
        difference = {key: metrics[key] - value for key, value in first.scorer.metrics().items()}
        names = self._names(classes)
        matched = self._from_data or self._from_first
        numbers = {index: number for number, index in matched.to_model.items()} if matched else {}
        by_class = [
            ClassScore(
                index=numbers.get(index, index), name=name_of(index, names), labels=count, metrics=scorer.named(values)
            )
            for index, (count, values) in scorer.by_class().items()
        ]
        return ModelScore(
            name=self.name,
            path=self.path,
            recognised=predictor.recognised,
            half=self.half,
            preprocessing=f"{predictor.model.size.width}x{predictor.model.size.height}, {predictor.preprocessing}",
            thresholds=predictor.thresholds,
            classes_matched=matched.basis if matched else "its own",
            metrics=metrics,
            noise=scorer.named(noise(self.resampled)) if has_noise else None,
            difference=difference if is_later else None,
            difference_noise=scorer.named(noise(self.resampled - first.resampled)) if is_later and has_noise else None,
            agreement=None if np.isnan(agreement) else agreement,
            not_finite=self._not_finite,
            classes=sorted(by_class, key=lambda entry: entry.index),
            worst_pictures=[mistake.picture for _, mistake in self._worst],
            _mistakes=[mistake for _, mistake in self._worst],
            _curves=scorer.curves(),
            _names=names,
        )

    def doubts(self, classes: Classes | None) -> Iterator[str]:
        """Signs that the score is that of a wrong set-up, and not of the model."""
        yield from self.predictor.warnings
        if (matched := self._from_data or self._from_first) and matched.warning:
            yield matched.warning
        if self._not_finite:
            yield f"it gave NaN or an infinity on {counted(self._not_finite, 'picture')}"
        seen, names = Counter[int](), self._names(classes)
        for (label, _), count in self._confusions.items():
            seen[label] += count
        wrong = {pair: count for pair, count in self._confusions.most_common() if pair[0] != pair[1]}
        swaps = [
            f"{name_of(label, names)} is called {name_of(called, names)}"
            for (label, called), count in wrong.items()
            if count >= max(_ENOUGH, _NEARLY_ALL * seen[label])
        ]
        advice = "check the order of its classes (--labels) and its pre-processing (--mean, --std, --bgr)"
        if sum(wrong.values()) >= max(_ENOUGH, _NEARLY_ALL * seen.total()):
            yield f"it names {sum(wrong.values()):,} of the {seen.total():,} things that it sees wrongly; {advice}"
        elif swaps:
            yield f"nearly every {some_of(swaps)}; {advice}"
        elif next(iter(self.scorer.metrics().values())) < _NEXT_TO_NOTHING:
            yield f"it scores next to nothing; {advice}"

    def _names(self, classes: Classes | None) -> list[str] | None:
        """For the model's classes, in the data set's words where it has none of its own."""
        if self.predictor.names or classes is None or self._from_data is None:
            return self.predictor.names
        pairs = self._from_data.to_model.items()
        known = {index: classes.names[number] for number, index in pairs if number in classes.names}
        return [known.get(index) or name_of(index, None) for index in range(max(known, default=-1) + 1)]
