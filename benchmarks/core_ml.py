"""What ResNet-50 costs as Core ML, beside its ONNX export on plain onnxruntime."""

from functools import partial

import numpy as np
from jobs import typical
from measuring import figures, in_turns, job, table
from models import FOLDER, pictures, torch_module

FORMS = {
    "NeuralNetwork": ("resnet50.mlmodel", None),
    "ML Program, float32": ("resnet50.mlpackage", "FLOAT32"),
    "ML Program, float16": ("resnet50-half.mlpackage", "FLOAT16"),
}


def converted(name, precision):
    if not (path := FOLDER / name).exists():
        import coremltools as ct
        import torch

        module, example = torch_module("resnet50")
        kind = {"compute_precision": ct.precision[precision]} if precision else {}
        ct.convert(
            torch.jit.trace(module, example),
            inputs=[ct.TensorType("x", example.shape)],
            convert_to="mlprogram" if precision else "neuralnetwork",
            **kind,
        ).save(str(path))
    return path


def milliseconds(run):
    return {"ms": 1000 * typical(run)}


def core_ml(_, rounds):
    import onnxruntime

    import layerscope as ls

    case, rows = pictures(1, 224), []
    feed = dict(np.load(case.inputs()))
    plain = partial(onnxruntime.InferenceSession(case.path).run, None, feed)
    for form, recipe in FORMS.items():
        path = converted(*recipe)
        seen = in_turns(
            rounds,
            opening=partial(figures, job("lowering", path)),
            plain=partial(milliseconds, plain),
            ours=partial(milliseconds, partial(ls.load(path).predict, feed)),
        )
        rows.append(
            {
                "Form": form,
                "Open and lower, s": seen["opening"]["seconds"],
                "ONNX, ms": seen["plain"]["ms"],
                "`predict` over that": seen["ours"]["ms"] / seen["plain"]["ms"],
            }
        )
    table("ResNet-50 as Core ML", rows)
