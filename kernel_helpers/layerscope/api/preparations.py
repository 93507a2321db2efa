"""Trying the usual ways to prepare a picture, for a model that does not say which it wants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

import numpy as np

from layerscope.analyses.pictures.paint import shrunk
from layerscope.api.prediction import Prediction
from layerscope.api.tables import Report, Reported, Table
from layerscope.core.decoded import Class, Detection
from layerscope.core.errors import UsageError
from layerscope.inputs.feed import Inputs
from layerscope.inputs.image import SCALINGS, ImageInput, Order, scaled

SCRAMBLED_SIDE = 1024


@dataclass(frozen=True)
class Attempt:
    """`score` is the confidence, less that in the same answer for the picture's pixels shuffled."""

    order: Order
    scaling: str
    image: ImageInput  # to give to `predict` or `trace`
    prediction: Prediction
    best: Detection | Class | None
    score: float
    answers_noise_alike: bool

    @property
    def answer(self) -> str:
        answer = f"{self.best.label} {self.best.score:.2f}" if self.best else "nothing"
        return answer + ", as for noise" * self.answers_noise_alike

    @property
    def code(self) -> str:
        def text(value: Any) -> str:
            is_one = isinstance(value, tuple) and len(value) == 1
            return "1/255" if value == 1 / 255 else repr(value[0] if is_one else value)

        options = {name: getattr(self.image, name) for name in ("order", "scale", "mean", "std")}
        return ", ".join(f"{name}={text(value)}" for name, value in options.items() if value)

    def to_json(self) -> dict[str, Any]:
        names = ("order", "scaling", "score", "answer", "code")
        return {name: getattr(self, name) for name in names}


class Ranking(Reported, Sequence[Attempt]):
    """The attempts, best first."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._attempts = sorted(attempts, key=lambda attempt: -attempt.score)

    def __getitem__(self, at: Any) -> Any:
        return self._attempts[at]

    def __len__(self) -> int:
        return len(self._attempts)

    def report(self) -> Report:
        def row(a: Attempt) -> list[str]:
            return [f"{a.score:.2f}", a.order.upper(), a.scaling, a.answer, a.code]

        title = "The usual preparations, best first. Close scores prove nothing: judge the answers."
        return Report(title, Table(["score", "order", "pixels", "answer", "ls.image"], self, row))


def rank_preparations(predict: Callable[[Any], Prediction], inputs: Inputs) -> Ranking:
    item = inputs.picture
    if not (item and item.wish and item.picture and (photo := item.photo)):
        raise UsageError("Preparations can be tried only on a picture.")
    port = next(port for port in inputs.prepared if port.name == item.name)
    if port.type.colours:
        raise UsageError(f"`{port.name}` is a Core ML image, which the model prepares by itself.")
    # Pixels far too large can drive a model to certainty, but then noise gets the same answer.
    pixels = np.asarray(shrunk(photo, SCRAMBLED_SIDE))
    noise = np.random.default_rng(0).permutation(pixels.reshape(-1, 3)).reshape(pixels.shape)
    orders = ["rgb"] if item.picture.mode == "L" else get_args(Order)
    is_whole = np.issubdtype(item.value.dtype, np.integer)  # It takes raw bytes.
    attempts = []
    for scaling, order in product(["0–255"] if is_whole else SCALINGS, orders):
        wish = replace(item.wish, order=order) if is_whole else scaled(item.wish, scaling, order)
        control = replace(wish, source=noise, size=item.picture.size)
        real, on_noise = (predict(inputs.by_name | {item.name: w}) for w in (wish, control))
        attempts.append(_judged(scaling, wish, real, on_noise))
    if not any(attempt.prediction.decoded for attempt in attempts):
        raise UsageError(
            "No decoder is sure of the outputs, so they cannot be ranked. Give a `decoder`."
        )
    return Ranking(attempts)


def _judged(scaling: str, wish: ImageInput, real: Prediction, on_noise: Prediction) -> Attempt:
    decoded, control = real.decoded, on_noise.decoded
    best, score = (decoded.best, decoded.confidence) if decoded else (None, 0.0)
    alike = bool(best and control and control.best and control.best.label == best.label)
    score -= control.confidence if alike and control else 0
    return Attempt(wish.order or "rgb", scaling, wish, real, best, max(score, 0), alike)
