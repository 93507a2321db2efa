"""Stages that prepare the features of a classical model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerscope.core.text import count_text
from layerscope.formats.coreml.lowering.builder import (
    DOUBLE,
    INT64,
    TEXT,
    Item,
    Table,
    Var,
    add_step,
    cast,
    constant,
    each,
    where,
)
from layerscope.formats.coreml.lowering.refusal import RefusalError
from layerscope.formats.coreml.lowering.registry import stage
from layerscope.formats.coreml.lowering.tensors import (
    cut,
    full,
    join,
    keep_where,
    pick,
    product,
    reduce,
    require,
    reshape,
    same,
)
from layerscope.formats.coreml.operators.indexing import scatter
from layerscope.formats.coreml.operators.joining import stack
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.settings import Settings

UNKNOWN = -1


def dense(item: Item, size: int) -> Var:
    """A number, an array, or a dictionary from positions to numbers, as a vector."""
    if isinstance(item, Var):
        return cast(reshape(item, [-1]), DOUBLE)
    require(item.keys.dtype != TEXT, "it takes a dictionary with integer keys")
    require((item.keys >= 0) & (item.keys < size), f"a key lies outside 0 to {size - 1}")
    return scatter(full([size], 0, DOUBLE), item.keys, item.values, mode="update")


def _positions_in(known: Sequence[Any], x: Var) -> Var:
    texts = x.dtype == TEXT
    require(bool(known) and isinstance(known[0], str) == texts, "its keys are of another type")
    table = {
        "keys_strings" if texts else "keys_int64s": list(known),
        "values_int64s": [*range(len(known))],
    }
    keys = x if texts else cast(x, INT64)
    return add_step(
        "LabelEncoder", [keys], [(INT64, x.shape)], table | {"default_int64": UNKNOWN}, "ai.onnx.ml"
    )[0]


def _sparse_or_dense(part: Part, positions: Var, values: Var, size: int) -> Item:
    """What is at an unknown position is left out."""
    known = positions > UNKNOWN
    table = Table(keep_where(positions, known), keep_where(values, known))
    return table if next(iter(part.outputs.values())).kind == "map" else dense(table, size)


@stage("dictVectorizer")
def dict_vectorizer(x: Item, settings: Settings, part: Part) -> Item:
    keys = settings.choice("Map")[1].vector
    if not isinstance(x, Table):
        raise RefusalError("it takes a dictionary")
    return _sparse_or_dense(part, _positions_in(keys, x.keys), x.values, len(keys))


@stage("oneHotEncoder")
def one_hot_encoder(x: Var, settings: Settings, part: Part, handle_unknown: str) -> Item:
    categories = settings.choice("CategoryType")[1].vector
    position = _positions_in(categories, reshape(x, [1]))
    if handle_unknown == "ErrorOnUnknown":
        require(position > UNKNOWN, "the value is none of its categories")
    return _sparse_or_dense(part, position, constant([1], DOUBLE), len(categories))


@stage("categoricalMapping")
def categorical_mapping(x: Var, settings: Settings) -> Var:
    mapping = settings.choice("MappingType")[1].map
    has_default, default = settings.choice("ValueOnUnknown")
    positions = _positions_in(list(mapping), x)
    if not has_default:
        require(positions > UNKNOWN, "the value is none of its categories")
    return pick(constant([*mapping.values(), *([default] if has_default else [])]), positions)


@stage("featureVectorizer")
def feature_vectorizer(features: Mapping[str, Item], input_list: Sequence[Settings]) -> Var:
    parts = []
    for column in input_list:
        name, size = column.inputColumn, column.inputDimensions
        parts.append(dense(features[name], size))
        require(
            same(parts[-1].sizes[0], size), f"it takes {count_text(size, 'value')} from `{name}`"
        )
    return join(parts, 0)


@stage("arrayFeatureExtractor")
def array_feature_extractor(x: Var, extract_index: Sequence[int]) -> Var:
    return pick(reshape(x, [-1]), constant(extract_index, INT64))


def _like(numbers: Sequence[Any], x: Var) -> Var:
    """One number for all of `x`, or one for each of its values."""
    fits = len(numbers) == 1 or same(product(x.sizes), len(numbers))
    require(fits, f"it is made for {count_text(len(numbers), 'value')}")
    return reshape(constant(numbers, x.dtype), x.sizes if len(numbers) > 1 else [])


@stage("scaler")
def scaler(x: Var, shift_value: Sequence[float], scale_value: Sequence[float]) -> Var:
    x = cast(x, DOUBLE)
    return (x + _like(shift_value or [0], x)) * _like(scale_value or [1], x)


@stage("normalizer")
def normalizer(x: Var, norm_type: str) -> Var:
    x, kind = cast(x, DOUBLE), {"LMax": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[norm_type]
    norm = reduce(kind, each("Abs", x), range(x.rank))
    return x / where(norm > 0, norm, 1)


@stage("imputer")
def imputer(x: Item, settings: Settings) -> Item:
    _, imputed = settings.choice("ImputedValue")
    has_mark, mark = settings.choice("ReplaceValue")

    def is_missing(x: Var) -> Var:
        by_nan = not has_mark or (isinstance(mark, float) and np.isnan(mark))
        return ~each("Equal", x, x) if by_nan else each("Equal", x, constant(mark, x.dtype))

    if isinstance(x, Var):
        numbers = imputed.vector if isinstance(imputed, Settings) else [imputed]
        return where(is_missing(x), _like(numbers, x), x)
    given = Table(*(keep_where(column, ~is_missing(x.values)) for column in (x.keys, x.values)))
    keys, values = list(imputed.map), list(imputed.map.values())
    # An unknown key marks the extra place at the end.
    positions = _positions_in(keys, given.keys)
    marks = scatter(full([len(keys) + 1], 0, INT64), positions, positions * 0 + 1)
    absent = cut(marks, 0, 0, -1) < 1
    added = (keep_where(constant(column), absent) for column in (keys, values))
    return Table(*(join(pair, 0) for pair in zip((given.keys, given.values), added, strict=True)))


@stage("identity")
def identity_stage(inputs: list[Item]) -> list[Item]:
    return inputs


@stage("classConfidenceThresholding")
def class_confidence_thresholding(x: Var) -> Var:
    """Its specification marks every class as present."""
    return stack([x, full(x.sizes, 1, x.dtype)], 0)
