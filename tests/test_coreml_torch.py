"""Models that coremltools converts from torch compute what torch does."""

import coremltools as ct
import numpy as np
import pytest
import torch
from coreml_builders import noise, pipeline, suppression
from coremltools.optimize import coreml as compression
from numpy.testing import assert_allclose
from PIL import Image
from test_coreml_stages import suppressed_by_hand
from torch import nn

import layerscope as ls

FORMATS = {
    "network": {"convert_to": "neuralnetwork"},
    "program": {"compute_precision": ct.precision.FLOAT32},
    "float16 program": {"minimum_deployment_target": ct.target.iOS18},
}


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4), nn.GroupNorm(2, 8), nn.SiLU()),
        *(nn.ConvTranspose2d(8, 8, 4, 2, 1), nn.PReLU(8), nn.PixelShuffle(2)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(2), nn.Flatten()),
        nn.Linear(8, 5),
    )


class BiLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 5, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, x):
        steps, (hidden, cell) = self.lstm(x)
        return torch.cat([steps.flatten(), hidden.flatten(), cell.flatten()])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.mix = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x):
        heads = self.project(self.norm(x)).reshape(2, 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        return x + nn.functional.gelu(self.mix(seen.transpose(1, 2).reshape(2, 5, 8)))


class YoloHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 8, 8)
        self.register_buffer("cells", torch.cartesian_prod(*[torch.arange(4.0)] * 2).flip(1))

    def forward(self, image):
        rows = (self.conv(image) * 6).sigmoid().reshape(8, 16).T
        boxes = torch.cat([(rows[:, :2] + self.cells) / 4, rows[:, 2:4]], 1)
        return (rows[:, 5:] * rows[:, 4:5]).sqrt(), boxes


def convert(make, x, form, takes=None, gives=("y",)):
    torch.manual_seed(0)
    module = make().eval().requires_grad_(False)
    converted = ct.convert(
        torch.jit.trace(module, torch.tensor(x)),
        inputs=[takes or ct.TensorType("x", x.shape)],
        outputs=[ct.TensorType(name) for name in gives],
        **FORMATS[form],
    )
    return converted, module(torch.tensor(x))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("make", "shape"), [(cnn, (2, 3, 32, 32)), (BiLSTM, (2, 7, 6)), (Attention, (2, 5, 8))]
)
def test_converted_models_match_torch(make, shape, form):
    x = noise(*shape)
    converted, expected = convert(make, x, form)
    model, tolerance = ls.load(converted), 5e-3 if "16" in form else 1e-5
    assert_allclose(model.predict(x)["y"], expected, atol=tolerance)
    trace = model.trace(x)
    assert_allclose(trace["y"].numpy(), expected, atol=tolerance)
    assert len(trace) == model.tensor_count


@pytest.mark.parametrize("form", ["network", "program"])
def test_a_yolo_head_with_suppression_matches_torch(form, tmp_path):
    pixels = np.random.default_rng(1).integers(0, 256, (32, 32, 3), np.uint8)
    x = np.float32(pixels.transpose(2, 0, 1)[None] / 255)
    image = ct.ImageType("image", x.shape, scale=1 / 255)
    head, (scores, boxes) = convert(YoloHead, x, form, image, ("scores", "boxes"))
    stage = suppression(16, ["ant", "bee", "cat"])
    stage.specificationVersion = 5
    for port in (*stage.description.input, *stage.description.output):
        port.type.multiArrayType.dataType = port.type.multiArrayType.FLOAT32
    spec = pipeline(head.get_spec(), stage)
    path = tmp_path / "detector.mlpackage"
    ct.models.MLModel(spec, weights_dir=head.weights_dir).save(str(path))
    out = ls.load(path).predict(Image.fromarray(pixels))
    rows = suppressed_by_hand(boxes.numpy(), scores.numpy(), 0.45, 0.6)
    assert 1 < len(rows) < (scores.max(1).values > 0.6).sum()
    assert_allclose(out["confidence"], scores[rows], atol=1e-5)
    assert_allclose(out["coordinates"], boxes[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("compress", "settings"),
    [
        (compression.palettize_weights, compression.OpPalettizerConfig("uniform", 3)),
        (
            compression.linear_quantize_weights,
            compression.OpLinearQuantizerConfig("linear", "int4", "per_block", 16),
        ),
        (compression.prune_weights, compression.OpMagnitudePrunerConfig(0.6)),
    ],
)
def test_compressed_weights_mean_what_coremltools_says(compress, settings):
    x = noise(2, 64)
    dense, _ = convert(lambda: nn.Linear(64, 48), x, "float16 program")
    small = compress(dense, compression.OptimizationConfig(settings))
    dense, expanded, small = (
        ls.load(m).predict(x)["y"] for m in (dense, compression.decompress_weights(small), small)
    )
    assert_allclose(small, expanded, atol=2e-3)
    assert not np.allclose(small, dense, atol=1e-2)
