"""What happens to a value as it enters or leaves a model or stage."""

from layerscope.core.graph import ValueType
from layerscope.core.text import shape_text
from layerscope.formats.coreml.lowering.builder import (
    DOUBLE,
    FLOAT,
    HALF,
    Item,
    Table,
    Var,
    cast,
    each,
)
from layerscope.formats.coreml.lowering.refusal import RefusalError
from layerscope.formats.coreml.lowering.tensors import (
    clamp,
    count_up,
    require,
    reshape,
    with_rank,
)
from layerscope.formats.coreml.mil import mil_type
from layerscope.formats.coreml.part import Part

REDECLARE = "Make the stage before it give that, or declare what it really gives."


def item_text(item: Item) -> str:
    if isinstance(item, Table):
        return "a dictionary"
    return f"{'string' if item.dtype == object else item.dtype} {shape_text(item.shape)}"


def check_arrival(part: Part, name: str, item: Item) -> None:
    """A stage without layers checks the sizes of its inputs by itself."""
    declared = part.inputs[name]
    if isinstance(item, Table):
        fits = declared.kind == "map" and declared.dtype == item.keys.dtype
    else:
        fits = declared.kind == "tensor" and (declared.dtype == object) == (item.dtype == object)
        if part.has_nodes and declared.feature:
            fits = fits and declared.feature.admits(item.shape)
    require(fits, f"its input `{name}` is declared as {declared}", REDECLARE)


def entering(part: Part, name: str, item: Item) -> Item:
    declared = part.inputs.get(name)
    if declared is None or isinstance(item, Table) or part.is_pipeline:
        return item
    if part.is_program:
        types = {port.name: mil_type(port.type) for port in part.code.inputs}
        own = types.get(name, declared)
        if own.shape == ():
            item = reshape(item, [])
        elif own.shape and declared.colours:
            item = reshape(item, item.sizes[-len(own.shape) :])
        return cast(item, own.dtype or FLOAT)
    x = cast(item, FLOAT)
    if declared.colours:
        return x if part.content.imageInputShapeMapping else with_rank(x, 5)
    if not part.maps_arrays_to_rank_5:
        return with_rank(x, 1)
    usual = declared.feature.usual if declared.feature else None
    is_vector = len(x.shape if usual is None else usual) <= 1 and x.rank <= 3
    return with_rank(reshape(x, [*x.sizes, 1, 1]) if is_vector else x, 5)


def leaving(part: Part, name: str, item: Item) -> Item:
    """The value in the dtype and layout of the output. Its sizes are not held to the declared."""
    declared = part.outputs[name]
    if isinstance(item, Table):
        require(declared.kind == "map", f"its output `{name}` is declared as {declared}")
        return Table(item.keys, cast(item.values, DOUBLE))
    if declared.kind == "map":
        values = cast(reshape(item, [-1]), DOUBLE)
        return Table(count_up(values.sizes[0]), values)
    if part.is_pipeline:
        return item
    if declared.colours:
        return _image(name, declared, item)
    if declared.shape == ():
        item = reshape(item, [])
    elif not part.is_program:
        item = _as_declared(declared, item)
    return cast(with_rank(item, declared.shape != ()), declared.dtype or item.dtype)


def _as_declared(declared: ValueType, x: Var) -> Var:
    feature = declared.feature
    if not (feature and feature.usual):
        return x
    if [n for n in x.shape if n != 1] == [n for n in feature.usual if n != 1]:
        return reshape(x, feature.usual)
    rank = len(feature.usual)
    kept = slice(2, 2 + rank)
    others = (*x.shape[:2], *x.shape[kept.stop :])
    if x.rank == 5 and set(others) == {1} and feature.admits(x.shape[kept]):
        return reshape(x, x.sizes[kept])
    return x


def _image(name: str, declared: ValueType, x: Var) -> Var:
    x = with_rank(x, 4)
    channels = 1 if "grey" in (declared.colours or "") else 3
    if set(x.shape[:-3]) != {1} or x.shape[-3] != channels:
        raise RefusalError(f"it gives {item_text(x)} for the {declared.colours} image `{name}`")
    return cast(reshape(x, x.sizes[-4:]), FLOAT)


def as_pixels(declared: ValueType | None, item: Item) -> Item:
    """An image that one stage hands to the next holds only what a pixel can."""
    if isinstance(item, Table) or not (declared and declared.colours):
        return item
    if declared.colours == "float16 grey":
        return cast(cast(item, HALF), FLOAT)
    return each("Round", clamp(item, 0, 255))
