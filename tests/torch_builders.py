"""Small torch modules, and their forms in ONNX and Core ML."""

import io
import warnings

import coremltools as ct
import torch
from torch import nn

import layerscope as ls

CORE_ML = {
    "network": {"convert_to": "neuralnetwork"},
    "program": {"compute_precision": ct.precision.FLOAT32},
    "float16": {"minimum_deployment_target": ct.target.iOS18},
}


def made(make, *arguments, **options):
    """In eval mode, with weights and running statistics that are not the initial ones."""
    torch.manual_seed(0)
    module = make(*arguments, **options).eval()
    for inner in module.modules():
        if isinstance(inner, nn.BatchNorm2d | nn.LayerNorm):
            for tensor in (*inner.parameters(), *(b for b in inner.buffers() if b.ndim)):
                tensor.data.uniform_(0.5, 1.5)
    return module


def example(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def exported(module, x, **options):
    """As its user would export it."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), file, dynamo=False, input_names=["x"], **options)
    return file.getvalue()


def in_form(module, x, form, takes=None):
    if form == "torch":
        return ls.load(module, x)
    if form == "onnx":
        return ls.load(exported(module, x))
    inputs = [takes or ct.TensorType("x", x.shape)]
    return ls.load(ct.convert(torch.jit.trace(module, x), inputs=inputs, **CORE_ML[form]))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.norm(self.conv(x))) + x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.act = nn.Conv2d(3, 8, 3, 2, 1), nn.LeakyReLU(0.1)
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.pool, self.head = nn.AvgPool2d(2), nn.Linear(128, 10)

    def forward(self, x):
        return self.head(self.pool(self.blocks(self.act(self.stem(x)))).flatten(1))


class Reader(nn.Module):
    """A convolution, then a bidirectional LSTM."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 6, 3, padding=1)
        self.lstm = nn.LSTM(6, 5, bidirectional=True, batch_first=True)
        self.head = nn.Linear(10, 3)

    def forward(self, x):
        return self.head(self.lstm(self.conv(x).relu().transpose(1, 2))[0])


class Attender(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        seen = self.norm(x)
        layers = (self.query, self.key, self.value)
        heads = [layer(seen).reshape(1, 6, 2, 8).transpose(1, 2) for layer in layers]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return x + nn.functional.gelu(self.out(mixed.transpose(1, 2).reshape(1, 6, 16)))


def two_attenders():
    return nn.Sequential(Attender(), Attender())


MODULES = {
    "cnn": (Net, (1, 3, 16, 16)),
    "lstm": (Reader, (1, 4, 9)),
    "attention": (two_attenders, (1, 6, 16)),
}
