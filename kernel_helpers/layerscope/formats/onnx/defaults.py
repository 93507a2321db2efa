"""What an ONNX attribute means when it is left out."""

from typing import Any

# The schemas give these no value, since their length depends on the input.
EACH = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}


def default_attribute(op: str, domain: str, opset: int, name: str, other: Any) -> Any:
    """`other` is the value that it is compared with. `None` if there is no default."""
    if name in EACH and isinstance(other, list):
        return [EACH[name]] * len(other)
    if name == "kernel_shape" and "Conv" in op:
        return other  # The weights say it.
    from onnx import defs, helper

    try:
        stored = defs.get_schema(op, opset, domain).attributes[name].default_value
    except (defs.SchemaError, KeyError):
        return None
    value = helper.get_attribute_value(stored) if stored.type else None
    return value.decode() if isinstance(value, bytes) else value
