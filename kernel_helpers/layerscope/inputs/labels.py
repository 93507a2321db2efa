"""The names of a model's classes: from the user, its metadata, or a file beside it."""

import ast
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from layerscope.core.errors import UsageError
from layerscope.core.files import PathLike, existing_file
from layerscope.inputs.hints import METADATA, folders_around

LabelSource = PathLike | Iterable[str] | Mapping[Any, Any]
KEYS = ("names", "labels", "classes", "class_names", "com.apple.coreml.model.preview.params")
FILES = ("config.json", "labels.txt", "classes.txt")
MOST_LABELS = 1 << 20
# The categories of the COCO data set (Lin and others, 2014), which most stock detectors know.
COCO = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear,
zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball,
kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup,
fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
hair drier, toothbrush"""


class Labels(NamedTuple):
    names: list[str]
    source: str = ""  # empty for the user's own


def coco_labels() -> Labels:
    return Labels([name.strip() for name in COCO.split(",")], "COCO (assumed)")


def given_labels(source: LabelSource) -> Labels:
    try:
        if isinstance(source, str | os.PathLike):
            return Labels(_in_file(existing_file(source)))
        return Labels(_listed(source))
    except UsageError:
        raise
    except UnicodeError:
        raise UsageError(f"Cannot use the labels in `{source}`. Save the file as UTF-8.") from None
    except (OSError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot use the labels: {error}.") from None


def stated_labels(metadata: Mapping[str, str], folder: Path | None) -> Iterator[Labels]:
    """The nearest source first. One that cannot be read may well be about something else."""
    for key, text in metadata.items():
        if key.lower() in KEYS:
            with suppress(TypeError, ValueError, SyntaxError, RecursionError, MemoryError):
                is_literal = text.lstrip().startswith(("[", "{"))
                names = ast.literal_eval(text.strip()) if is_literal else text.split(",")
                yield Labels(_listed(names), METADATA)
    for file in (place / name for place in folders_around(folder) for name in FILES):
        with suppress(OSError, TypeError, ValueError, RecursionError):
            yield Labels(_in_file(file), file.name)


def _in_file(file: Path) -> list[str]:
    if file.suffix.lower() == ".json":
        return _listed(json.loads(file.read_bytes()))
    return _listed(line for line in file.read_text("utf-8-sig").splitlines() if line.strip())


def _listed(labels: Any) -> list[str]:
    if isinstance(labels, Mapping):
        labels = labels.get("id2label") or labels.get("labels") or labels
    if isinstance(labels, Mapping):
        numbered = {int(number): name for number, name in labels.items()}
        count = max(numbered, default=-1) + 1
        if count > MOST_LABELS:
            raise ValueError(f"they are numbered past {MOST_LABELS:,}")
        labels = [numbered.get(number, f"class {number}") for number in range(count)]
    if not (names := [str(label).strip() for label in labels]):
        raise ValueError("there are none")
    return names
