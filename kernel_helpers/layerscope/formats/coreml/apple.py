"""Running a model on Apple's own runtime, through coremltools."""

import sys
from typing import Any

from layerscope.core.errors import ModelError, UsageError
from layerscope.core.finding import Finding
from layerscope.core.program import Feed
from layerscope.core.scratch import TemporaryFolder
from layerscope.formats.coreml import features
from layerscope.formats.coreml.blobs import Store
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.saving import save_model, suffix_for

IS_MAC = sys.platform == "darwin"


def require_mac() -> None:
    if not IS_MAC:
        raise UsageError(
            "Apple's runtime exists only on macOS. Leave out `runtime` to run it here."
        )


def run_on_apple(part: Part, store: Store, feed: Feed) -> dict[str, Any]:
    """The outputs as coremltools gives them, and the new states."""
    from coremltools.models import MLModel

    folder = TemporaryFolder()
    path = folder.path / f"model{suffix_for(part)}"
    save_model(part, store, path)
    inputs = {
        port.name: features.presented(part.inputs[port.name], feed[port.name])
        for port in part.interface.input
    }
    inputs = {
        name: x.convert("RGB") if getattr(x, "mode", "") == "RGBA" else x
        for name, x in inputs.items()
    }
    states = [port.name for port in part.interface.state]
    try:
        model = MLModel(str(path), function_name=part.function if part.functions else None)
        state: Any = model.make_state() if states else None
        for name in states:
            state.write_state(name, features.presented(part.inputs[name], feed[name]))
        outputs: dict[str, Any] = model.predict(inputs, state)
        return outputs | {
            name: features.held(part.inputs[name], state.read_state(name)) for name in states
        }
    except Exception as error:  # coremltools raises every kind.
        message = f"Apple's runtime cannot run the model: {str(error).rstrip('.')}."
        fix = "Trace it without `runtime` to look for the node."
        raise ModelError(Finding("run-failed", message, fix, runtime_message=str(error))) from None
