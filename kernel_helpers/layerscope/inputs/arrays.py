"""Arrays from files and other libraries, and whether they fit an input."""

from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from layerscope.core.archives import excess_in
from layerscope.core.dtypes import CODES, Array, DType, dtype_of, dtype_text, is_float
from layerscope.core.errors import UsageError
from layerscope.core.finding import Finding
from layerscope.core.graph import Value, ValueType
from layerscope.core.text import count_text, shape_text

ARRAY_SUFFIXES = (".npy", ".npz")


def read_arrays(file: Path) -> Array | dict[str, Array]:
    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if excess := excess_in(loaded.zip):
                raise ValueError(excess)
            return dict(loaded)
    except Exception as error:  # A damaged header or archive raises every kind.
        why = str(error)
        if "pickle" in why:
            why = "it holds Python objects or something else, and layerscope unpickles nothing."
        raise UsageError(f"Cannot read `{file}` as NumPy arrays: {why}") from None


def own_copy(given: Any, declared: ValueType, name: str) -> Any:
    """A copy that the caller cannot change later. An array keeps its shape and its dtype."""
    element = declared.element or ValueType()
    if declared.kind == "optional":
        return None if given is None else own_copy(given, element, name)
    if declared.kind == "sequence" and isinstance(given, list | tuple):
        return [own_copy(member, element, name) for member in given]
    if isinstance(given, dict):
        if declared.kind != "map":
            raise UsageError(f"Input `{name}` takes {declared}, not a dict.")
        number = element.dtype.type if element.dtype and element.dtype.kind != "O" else str
        keys = str if declared.dtype == object else Integral
        try:
            if all(isinstance(key, keys) for key in given):
                return {key: number(member) for key, member in given.items()}
        except (TypeError, ValueError):
            pass
        raise UsageError(f"Input `{name}` takes {declared}, and this dict holds other types.")
    if hasattr(given, "detach"):
        given = from_torch(given)
    if hasattr(given, "__array__"):
        array = np.asarray(given)
    else:
        array = _from_python(given, declared.dtype, name)
    if declared.feature and array.dtype.kind in "biuf":  # Core ML converts any numbers.
        array = _converted(array, declared.dtype)
        array = array.reshape(()) if declared.shape == () and array.size == 1 else array
    if array.dtype.kind in "US":
        if declared.dtype is not None and declared.dtype.kind != "O":
            raise UsageError(
                f"Input `{name}` takes {declared}, not text or bytes. A picture is one path or one "
                "PIL image."
            )
        texts = array if array.dtype.kind == "U" else np.char.decode(array, "utf-8", "replace")
        return np.asarray(texts, object)
    if array.dtype.name not in CODES or (
        array.dtype.kind == "O" and not all(isinstance(member, str) for member in array.flat)
    ):
        what = f"{array.dtype} array" if array.ndim else type(given).__name__
        raise UsageError(f"Input `{name}` takes {declared}, and cannot use this {what}.")
    return np.array(array, dtype_of(CODES[array.dtype.name]), order="C")


def from_torch(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    name = str(tensor.dtype).removeprefix("torch.")
    if CODES.get(name, 0) >= CODES["bfloat16"]:  # torch gives numpy none of these directly.
        return tensor.float().numpy().astype(dtype_of(CODES[name]))
    return tensor.numpy()


def _from_python(given: Any, wanted: DType | None, name: str) -> Array:
    """Numbers and lists have no dtype of their own, so they take the input's if they fit it."""
    if isinstance(given, list | tuple) and any(isinstance(item, Image.Image) for item in given):
        raise UsageError(
            f"Input `{name}` takes one picture, not a list. For a batch, give an array."
        )
    try:
        array = np.asarray(given)
    except ValueError:
        raise UsageError(f"The lists given for input `{name}` have unequal lengths.") from None
    return _converted(array, wanted)


def _converted(array: Array, wanted: DType | None) -> Array:
    """Unless that would change an integer input's values."""
    if wanted is None or wanted.kind == "O" or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(wanted)
    return converted if is_float(wanted) or np.array_equal(converted, array) else array


def value_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{dtype_text(value.dtype)} {shape_text(value.shape)}"
    if isinstance(value, dict):
        return f"map of {count_text(len(value), 'key')}"
    if isinstance(value, list):
        maps = bool(value) and isinstance(value[0], dict)
        return f"sequence of {count_text(len(value), 'map' if maps else 'tensor')}"
    return "empty optional"


def find_mismatch(port: Value, value: Any) -> Finding | None:
    if not (problem := _problem(port.type, value)):
        return None
    code, fix = problem
    got = value_text(value)
    if isinstance(value, list) and value:
        got += f", the first {value_text(value[0])}"
    message = f"Input `{port.name}` takes {port.type}, but got {got}."
    return Finding(code, message, fix, tensor_id=port.id)


def _problem(declared: ValueType, value: Any) -> tuple[str, str] | None:
    element = declared.element or ValueType()
    if declared.kind == "optional":
        return None if value is None else _problem(element, value)
    holder = {"tensor": np.ndarray, "sequence": list, "map": dict}[declared.kind]
    if not isinstance(value, holder):
        return "input-kind", f"Give it as a {holder.__name__}."
    if isinstance(value, list):  # The runtime does not hold a sequence to its declared shapes.
        loose = ValueType(element.kind, element.dtype, None, element.element)
        return next(filter(None, (_problem(loose, member) for member in value)), None)
    return _array_problem(declared, value) if isinstance(value, np.ndarray) else None


def _array_problem(declared: ValueType, array: Array) -> tuple[str, str] | None:
    def fits(shape: tuple[int, ...]) -> bool:
        if declared.feature:
            return declared.feature.admits(shape)
        return declared.shape is None or (
            len(shape) == len(declared.shape)
            and all(
                not isinstance(a, int) or a == b for a, b in zip(declared.shape, shape, strict=True)
            )
        )

    shape = array.shape
    if fits(shape):
        if declared.dtype is None or array.dtype == declared.dtype:
            return None
        target = "str" if declared.dtype == object else f'"{declared.dtype.name}"'
        return "input-dtype", f"Convert it with `.astype({target})`."
    is_photo = (array.dtype == np.uint8 or declared.feature) and shape[2:] == (3,)
    if is_photo and not fits((1, *shape)):
        return "input-layout", "If this is a photo, pass `ls.image(array)` to have it prepared."
    if fits((1, *shape)):
        return "input-rank", "Add the batch axis with `array[None]`."
    for axes in ((0, 3, 1, 2), (0, 2, 3, 1)) if array.ndim == 4 else ():
        if fits(tuple(shape[axis] for axis in axes)):
            layouts = "NHWC to NCHW" if axes[1] == 3 else "NCHW to NHWC"
            return "input-layout", f"Go from {layouts} with `.transpose{axes}`."
    if array.ndim != len(declared.shape or ()):
        return "input-rank", f"Give it an array of rank {len(declared.shape or ())}."
    return "input-size", "Give it that size, or export the model with these axes flexible."
