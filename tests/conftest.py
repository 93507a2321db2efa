import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest
from builders import small_cnn
from PIL import Image


@pytest.fixture
def cnn_path(tmp_path):
    path = tmp_path / "cnn.onnx"
    path.write_bytes(small_cnn().SerializeToString())
    return path


@pytest.fixture
def photo_path(tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)).save(path)
    return path
