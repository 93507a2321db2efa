"""What Apple's validator asks of a model's declarations, for which Xcode refuses a file."""

from collections import Counter
from collections.abc import Iterator

from layerscope.core.graph import ValueType
from layerscope.core.text import names_text, shape_text
from layerscope.formats.coreml.part import Part

FLOAT32_SUPPRESSION, FLOAT16_ARRAYS, ML_PROGRAMS, STATES = 5, 7, 6, 9  # specification versions
# The first iOS and macOS of each specification version.
SYSTEMS = [
    ("11", "10.13"), ("11.2", "10.13.2"), ("12", "10.14"), ("13", "10.15"), ("14", "11"),
    ("15", "12"), ("16", "13"), ("17", "14"), ("18", "15"), ("26", "26"),
]  # fmt: skip

Problem = tuple[str, str]  # what follows the model's name, and the fix


def oldest_systems(part: Part) -> str:
    version = max(inner.spec.specificationVersion for inner in part.walk())
    if version > len(SYSTEMS):
        return f"a system after iOS {SYSTEMS[-1][0]}"
    return "iOS {} or macOS {}".format(*SYSTEMS[max(version, 1) - 1])


def problems_of(part: Part) -> Iterator[Problem]:
    yield from _features(part)
    if part.is_pipeline:
        yield from _pipeline(part)
    elif part.kind == "nonMaximumSuppression":
        yield from _suppression(part)


def _features(part: Part) -> Iterator[Problem]:
    needs = {
        "is an ML Program": ML_PROGRAMS * part.is_program,
        "has state": STATES * bool(part.interface.state),
    }
    for name, declared in (*part.inputs.items(), *part.outputs.items()):
        feature = declared.feature
        if feature and feature.usual and not feature.admits(feature.usual):
            usual, flexible = shape_text(feature.usual), feature.flexibility or "its other shapes"
            yield f"declares `{name}` as {usual}, which is outside {flexible}", "Make them agree."
        if declared.colours and name in part.inputs and not (feature and feature.usual):
            yield f"gives the image `{name}` no size", "Set its width and height."
        if declared.dtype == "float16":
            needs[f"declares `{name}` as float16"] = FLOAT16_ARRAYS
    version = part.spec.specificationVersion
    for reason, least in needs.items():
        if version < least:
            message = (
                f"{reason}, which needs specification version {least}, but is stamped {version}"
            )
            yield message, f"Set `specificationVersion` to {least}."


def _differ(given: ValueType, taken: ValueType) -> bool:
    if (given.kind, given.dtype, given.colours) != (taken.kind, taken.dtype, taken.colours):
        return True
    if given.shape is None or taken.shape is None:
        return False
    is_flexible = any(side.feature and side.feature.flexibility for side in (given, taken))
    return len(given.shape) != len(taken.shape) if is_flexible else given.shape != taken.shape


def _pipeline(part: Part) -> Iterator[Problem]:
    known = {name: ("the pipeline's input", declared) for name, declared in part.inputs.items()}
    takers = [(f"`{name}`", stage.inputs, stage.outputs) for name, stage in part.stages]
    for taker, takes, gives in [*takers, ("the pipeline's output", part.outputs, {})]:
        for name in (name for name in takes if name in known):
            giver, declared = known[name]
            if _differ(declared, takes[name]):
                message = f"has `{name}` as {declared} in {giver}, and as {takes[name]} in {taker}"
                yield message, "Declare it alike on both sides."
        known |= {name: (taker, declared) for name, declared in gives.items()}
    names, count = part.pipeline.names, len(part.stages)
    if not count or len(names) not in (0, count):
        yield f"has {len(names)} names for {count} stages", "Name each stage, or none."
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        yield f"has several stages called {names_text(repeated)}", "Give each its own name."
    updatable = [stage.spec.isUpdatable for _, stage in part.stages]
    if count and updatable != [False] * (count - 1) + [part.spec.isUpdatable]:
        yield "is updatable in some parts only", "Mark the pipeline and its last stage, or nothing."


def _suppression(part: Part) -> Iterator[Problem]:
    stage, arrays = part.content, []
    for side, ports in (("Input", part.inputs), ("Output", part.outputs)):
        names = [
            getattr(stage, f"{what}{side}FeatureName") for what in ("confidence", "coordinates")
        ]
        fix = f"Make its `…{side}FeatureName` settings match its description."
        if absent := [name for name in names if name not in ports]:
            yield f"declares no {side.lower()} {names_text(absent)}", fix
        elif spare := [name for name in ports if name not in (*names, *part.thresholds)]:
            yield f"has no use for its {side.lower()} {names_text(spare)}", fix
        arrays += [ports[name] for name in names if name in ports]
    dtypes = {str(array.dtype) for array in arrays}
    allowed = ["float64", *["float32"] * (part.spec.specificationVersion >= FLOAT32_SUPPRESSION)]
    if len(dtypes) > 1 or not dtypes <= set(allowed):
        yield (
            f"has arrays of {' and '.join(sorted(dtypes))}",
            f"Declare all four as {' or as '.join(allowed)}.",
        )
    for name in part.thresholds.keys() & part.inputs.keys():
        if part.inputs[name].dtype != "float64" or part.inputs[name].shape != ():
            yield f"takes `{name}` as {part.inputs[name]}", "Declare a threshold as a double."
    if not (0 <= stage.iouThreshold <= 1 and stage.confidenceThreshold >= 0):
        limits = f"{stage.iouThreshold:g} for IoU and {stage.confidenceThreshold:g} for confidence"
        yield f"has the thresholds {limits}", "IoU lies in 0–1, and confidence is not negative."
