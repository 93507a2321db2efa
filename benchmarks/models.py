"""The benchmarks' models and inputs. Each is fetched or made once, and kept under build/."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "build/benchmark-models"
PIPER = "en/en_{0}/{1}/{2}/en_{0}-{1}-{2}.onnx"
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", PIPER.format("US", "ljspeech", "medium")),
    "piper-high": ("rhasspy/piper-voices", PIPER.format("GB", "cori", "high")),
}
CLASSIFIER = "AutoModelForImageClassification"
# The repository, the class, an example's shape, and the axes that stay open.
EXPORTS = {
    "resnet50": ("microsoft/resnet-50", CLASSIFIER, (1, 3, 224, 224), (0, 2, 3)),
    "vit": ("google/vit-base-patch16-224", CLASSIFIER, (1, 3, 224, 224), ()),
    "whisper-encoder": ("openai/whisper-tiny", "AutoModel", (1, 80, 3000), ()),
}


@dataclass(frozen=True)
class Case:
    """`sizes` are for the model's open axes, by name."""

    model: str
    label: str
    sizes: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.model} {self.label}"

    @property
    def path(self):
        return model_path(self.model)

    def inputs(self, seed=0):
        """A file of made-up inputs. Another seed gives other values in the same shapes."""
        file = FOLDER / f"{self}.{seed}.npz"
        if not file.exists():
            import layerscope as ls

            feed = ls.load(self.path).prepare(None, sizes=self.sizes).feed
            if "input_lengths" in feed:  # Piper. Without noise, each run speaks equally long.
                feed["input_lengths"][:] = feed["input"].shape[1]
                feed["scales"][:] = 0.667, 1, 0
            if "style" in feed:  # Kokoro. Real styles are small numbers around zero.
                feed["style"] = (feed["style"] - 0.5) / 5
            first = next(iter(feed))
            np.savez(file, **feed | {first: np.roll(feed[first], seed)})
        return file


def pictures(count, side):
    return Case("resnet50", f"{count}x3x{side}x{side}", {"x0": count, "x2": side, "x3": side})


def tokens(model, count, length):
    return Case(model, f"{count}x{length}", {"batch_size": count, "sequence_length": length})


TUNED = [
    pictures(1, 224),
    pictures(8, 640),
    tokens("minilm", 1, 32),
    tokens("minilm", 8, 256),
    Case("kokoro", "16", {"sequence_length": 16}),
    Case("kokoro", "64", {"sequence_length": 64}),
    Case("piper", "16", {"phonemes": 16}),
    Case("piper", "256", {"phonemes": 256}),
]
UNTUNED = [
    pictures(3, 352),
    tokens("minilm-int8", 4, 100),
    Case("piper-high", "80", {"phonemes": 80}),
    Case("vit", "1x3x224x224"),
    Case("whisper-encoder", "1x80x3000"),
]


def model_path(name):
    file = FOLDER / f"{name}.onnx"
    if not file.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".partial")
        if name in DOWNLOADS:
            from huggingface_hub import hf_hub_download

            shutil.copy(hf_hub_download(*DOWNLOADS[name]), draft)
        else:
            import torch

            module, example = torch_module(name)
            axes = {"x": {axis: f"x{axis}" for axis in EXPORTS[name][3]}}
            options = {"input_names": ["x"], "dynamic_axes": axes, "dynamo": False}
            torch.onnx.export(module, (example,), os.fspath(draft), **options)
        draft.rename(file)
    return file


def torch_module(name):
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x)[0]

    repository, kind, shape, _ = EXPORTS[name]
    module = getattr(transformers, kind).from_pretrained(repository)
    return FirstOutput(module.encoder if "encoder" in name else module).eval(), torch.rand(shape)
