"""Following a size back to where it came from."""

from math import log2

from layerscope.analyses.seen import Look
from layerscope.core.graph import Body, Node, Value
from layerscope.core.order import upstream
from layerscope.core.text import list_text


def is_frozen(value: Value) -> bool:
    """Whether no input has a say in it, not even by its shape."""
    return not any(source.role in ("input", "missing") for source in upstream([value]))


def _main(value: Value) -> Body:
    return [*value.body.lineage()][-1]


def model_inputs(value: Value) -> list[Value]:
    """Those that it depends on. What a loop carries depends on the loop's own inputs."""
    sources, main = upstream([value]), _main(value)
    owners = {source.body.owner for source in sources if source.role == "input"}
    sources |= upstream(read for owner in owners if owner for read in owner.reads if read)
    return [port for port in main.inputs if port in sources]


def open_sizes(value: Value, look: Look) -> list[tuple[Value, int, int]]:
    """The input, axis and live size of each flexible axis that it depends on."""
    return [
        (port, axis, size)
        for port in model_inputs(value)
        if (seen := look(port))
        for axis, size in enumerate(seen.shape)
        if not isinstance(dict(enumerate(port.shape or ())).get(axis), int)
    ]


def origin_of(size: int | None, value: Value, look: Look) -> str:
    """A sentence to append, without its full stop."""
    axes = open_sizes(value, look)
    if exact := [(port, axis) for port, axis, own in axes if own == size]:
        return f". The {size} comes from axis {exact[0][1]} of the input `{exact[0][0].name}`"
    given = [f"{own} on axis {axis} of `{port.name}`" for port, axis, own in axes if own != 1]
    return f". The tensor's size follows from the inputs, with {list_text(given)}" if given else ""


def needed_multiple(
    node: Node, sizes: list[int], look: Look
) -> tuple[Value, list[int], int] | None:
    """If the sizes differ by rounding on the way down: the input, its sides and their multiple."""
    value = node.reads[0]
    axes = [(p, size) for p, axis, size in open_sizes(value, look) if axis] if value else []
    if not value or not axes or max(sizes) - min(sizes) > max(min(sizes) // 3, 1):
        return None
    port = axes[0][0]
    strides: dict[Value | None, float] = {port: 1}
    for step in _main(value).walk():
        if before := [strides[read] for read in step.reads if read in strides]:
            strides |= dict.fromkeys(filter(None, step.writes), min(before) * _stride(step, look))
    multiple = round(max(strides.values()))
    sides = [size for own, size in axes if own is port]
    return (port, sides, multiple) if any(side % max(multiple, 1) for side in sides) else None


def _stride(node: Node, look: Look) -> float:
    if node.op in ("Resize", "Upsample", "Slice"):  # Their factors are tensors, so measure them.
        ends = [look(value) for value in (node.reads[0], node.writes[0]) if value]
        before, after = (max(seen.shape[2:], default=0) if seen else 0 for seen in ends)
        return float(2.0 ** round(log2(before / after))) if before and after else 1
    if not any(word in node.op for word in ("Conv", "Pool", "Depth")):
        return 1
    attributes = node.attributes
    stride: int = max(attributes.get("strides") or [attributes.get("blocksize", 1)])
    return 1 / stride if node.op in ("ConvTranspose", "DepthToSpace") else stride
