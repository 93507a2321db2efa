"""Run a model, see every tensor, and learn what is wrong.

Names are imported on first use, which keeps `import layerscope` and the command's start quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.api.check import check as check
    from layerscope.api.comparison import Comparison as Comparison
    from layerscope.api.comparison import compare as compare
    from layerscope.api.diff import diff as diff
    from layerscope.api.loading import load as load
    from layerscope.api.model import Model as Model
    from layerscope.api.prediction import Prediction as Prediction
    from layerscope.api.snapshot import assert_snapshot as assert_snapshot
    from layerscope.api.snapshot import snapshot as snapshot
    from layerscope.api.sweep import sweep as sweep
    from layerscope.api.tensor import Tensor as Tensor
    from layerscope.api.trace import Trace as Trace
    from layerscope.core.errors import LayerscopeError as LayerscopeError
    from layerscope.core.errors import ModelError as ModelError
    from layerscope.core.errors import UsageError as UsageError
    from layerscope.core.finding import Finding as Finding
    from layerscope.core.graph import Node as Node
    from layerscope.inputs.image import image as image
    from layerscope.inputs.letterbox import letterbox as letterbox
    from layerscope.jupyter.widget import View as View
    from layerscope.jupyter.widget import find_view as find_view
    from layerscope.jupyter.widget import view as view

_HOMES = {
    "Finding": "core.finding",
    "LayerscopeError": "core.errors",
    "Model": "api.model",
    "ModelError": "core.errors",
    "Node": "core.graph",
    "Prediction": "api.prediction",
    "Tensor": "api.tensor",
    "Trace": "api.trace",
    "UsageError": "core.errors",
    "View": "jupyter.widget",
    "check": "api.check",
    "compare": "api.comparison",
    "Comparison": "api.comparison",
    "diff": "api.diff",
    "snapshot": "api.snapshot",
    "assert_snapshot": "api.snapshot",
    "sweep": "api.sweep",
    "find_view": "jupyter.widget",
    "image": "inputs.image",
    "letterbox": "inputs.letterbox",
    "load": "api.loading",
    "view": "jupyter.widget",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext layerscope`."""
    from layerscope.jupyter.magic import register

    register(shell)
