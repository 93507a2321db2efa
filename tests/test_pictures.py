import json

import numpy as np
import onnx
import pytest
from builders import parse
from PIL import ExifTags, Image

import layerscope as ls

COLOUR = (200, 100, 50)
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def plain(size=(40, 20)):
    return Image.new("RGB", size, COLOUR)


def taking(kind, **metadata):
    proto = parse(f"g ({kind} x) => (y) {{ y = Identity(x) }}")
    onnx.helper.set_model_props(proto, metadata)
    return proto


def fed(source, given):
    """What the model got, read from its far end, and what layerscope says it did."""
    out = ls.load(taking(source) if isinstance(source, str) else source).predict(given)
    return out["y"], out.inputs["x"].description


def centre(source, given):
    array, _ = fed(source, given)
    return array[0, :, array.shape[2] // 2, array.shape[3] // 2].tolist()


def test_the_default_is_a_centred_letterbox_in_rgb_from_0_to_1():
    array, said = fed("float[1,3,20,20]", plain())
    expected = np.full((20, 20, 3), 114.0)
    expected[5:15] = COLOUR
    np.testing.assert_allclose(array[0], expected.transpose(2, 0, 1) / 255, 1e-6)
    assert said == (
        "picture 40×20, letterboxed to 20×20 centred on grey 114, RGB (assumed), 0–1 (assumed), "
        "NCHW float32"
    )


def test_what_the_user_sets_is_used_and_not_called_assumed():
    wish = ls.image(plain(), order="bgr", scale=1, align="top-left", pad=0)
    array, said = fed("float[1,3,20,20]", wish)
    assert (array[0, :, :10] == np.reshape([50, 100, 200], (3, 1, 1))).all()
    assert (array[0, :, 10:] == 0).all()
    assert "BGR, 0–255," in said
    assert "assumed" not in said
    wish = ls.image(plain(), mean=127, std=128)
    assert centre(taking("float[1,3,8,8]"), wish) == [(c - 127) / 128 for c in COLOUR]


def test_stretch_and_crop():
    stripes = np.zeros((20, 60, 3), np.uint8)
    stripes[:, 20:40] = 255
    stretched, _ = fed("uint8[1,3,30,30]", ls.image(stripes, fit="stretch"))
    assert (stretched[0, 0, :, [2, 15, 27]].T == [0, 255, 0]).all()
    cropped, _ = fed("uint8[1,3,20,20]", ls.image(stripes, fit="crop"))
    assert (cropped == 255).all()


@pytest.mark.parametrize(
    ("kind", "shape", "pixel", "value"),
    [
        ("uint8[1,8,16,3]", (1, 8, 16, 3), (0, 4, 8), COLOUR),
        ("int8[1,8,16,3]", (1, 8, 16, 3), (0, 4, 8), [c - 128 for c in COLOUR]),
        ("uint8[3,8,16]", (3, 8, 16), (..., 4, 8), COLOUR),
        ("uint8[8,16,3]", (8, 16, 3), (4, 8), COLOUR),
        ("uint8[1,4,8,16]", (1, 4, 8, 16), (0, ..., 4, 8), [*COLOUR, 255]),
        ("uint8[1,1,8,16]", (1, 1, 8, 16), (0, 0, 4, 8), 124),  # ITU-R 601 luma
        ("uint8[batch,8,16]", (1, 8, 16), (0, 4, 8), 124),
        ("uint8[2,3,8,16]", (2, 3, 8, 16), (1, ..., 4, 8), COLOUR),
        ("uint8[n,h,w,channels]", (1, 32, 64, 3), (0, 16, 32), COLOUR),
        ("uint8[n,3,sample_height,sample_width]", (1, 3, 32, 64), (0, ..., 16, 32), COLOUR),
        ("uint8[height,width]", (32, 64), (16, 32), 124),
        ("float16[1,3,8,16]", (1, 3, 8, 16), (0, 0, 4, 8), np.float16(200 / 255)),
    ],
)
def test_layout_and_dtype_come_from_the_model(kind, shape, pixel, value):
    array, _ = fed(kind, plain())
    assert (array.shape, array.dtype.name) == (shape, kind.partition("[")[0])
    np.testing.assert_array_equal(array[pixel], value)


def test_open_channels_are_taken_from_the_first_convolution():
    proto = parse("g (float[a,b,c2,d] x) => (y) { y = Conv(x, w) }", w=np.ones((2, 1, 1, 1), "f"))
    assert ls.load(proto).trace(plain())["x"].shape == (1, 1, 32, 64)


@pytest.mark.parametrize(
    ("kind", "photo", "size", "scaled"),
    [
        ("h,w", (451, 300), (480, 320), (451, 300)),
        ("h,w", (4000, 3000), (640, 480), (640, 480)),
        ("48,w", (300, 40), (384, 48), (360, 48)),
        ("side,side", (90, 40), (96, 96), (90, 40)),
    ],
)
def test_a_flexible_size_is_padded_to_a_multiple_of_32(kind, photo, size, scaled):
    mapping = ls.load(taking(f"float[n,3,{kind}]")).trace(plain(photo)).inputs["x"].mapping
    assert (mapping.size, mapping.scaled) == (size, scaled)


# For each orientation, how a camera stores a scene, from the EXIF standard's table.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORED)
def test_exif_turns_the_picture_upright(orientation, tmp_path):
    scene = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation](scene)).save(tmp_path / "p.png", exif=exif)
    for given in (tmp_path / "p.png", Image.open(tmp_path / "p.png")):
        array, said = fed("uint8[1,8,16,3]", given)
        np.testing.assert_array_equal(array[0], scene)
        assert ("turned upright" in said) == (orientation != 1)


@pytest.mark.parametrize(
    ("picture", "colour"),
    [
        (plain().quantize(), COLOUR),
        (plain().convert("CMYK"), COLOUR),
        (plain().convert("RGBA"), COLOUR),
        (Image.new("RGBA", (8, 8), (9, 9, 9, 0)), (255, 255, 255)),
        (Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
    ],
    ids=["palette", "cmyk", "opaque", "transparent", "16-bit"],
)
def test_other_modes_look_as_they_do_in_a_viewer(picture, colour):
    assert centre(taking("uint8[1,3,8,8]"), picture) == list(colour)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"},
         [50, 100, 200]),
        ({"channel_order": "RGB", "Image.NominalPixelRange": "Normalized_1_1"},
         [c / 127.5 - 1 for c in COLOUR]),
        ({"color_format": "rgb", "scale": "1/255", "mean": "[0.5, 0.5, 0]", "std": "0.5"},
         [200 / 127.5 - 1, 100 / 127.5 - 1, 50 / 127.5]),
        ({"author": "Ultralytics", "scale": "4", "mean": "None"}, [c / 255 for c in COLOUR]),
    ],
)  # fmt: skip
def test_the_models_metadata(metadata, expected):
    proto = taking("float[1,3,8,8]", **metadata)
    assert centre(proto, plain()) == pytest.approx(expected, abs=1e-6)
    _, said = fed(proto, plain())
    assert said.endswith("(order and range from the model's metadata)")


@pytest.fixture
def beside(tmp_path):
    def write(config, kind="float[1,3,h,w]", folder=".", encoding="utf-8"):
        text = config if isinstance(config, str) else json.dumps(config, indent=2)
        (tmp_path / "preprocessor_config.json").write_text(text, encoding, newline="\r\n")
        (tmp_path / folder).mkdir(exist_ok=True)
        onnx.save(taking(kind), tmp_path / folder / "model.onnx")
        return tmp_path / folder / "model.onnx"

    return write


@pytest.mark.parametrize(
    ("folder", "encoding"), [(".", "utf-8"), ("onnx", "utf-8-sig"), (".", "utf-16")]
)
def test_a_preprocessor_config(beside, folder, encoding):
    path = beside(
        IMAGENET | {"size": {"height": 24, "width": 48}}, folder=folder, encoding=encoding
    )
    expected = ((np.divide(COLOUR, 255) - IMAGENET["image_mean"]) / IMAGENET["image_std"]).tolist()
    array, said = fed(path, plain())
    assert array.shape == (1, 3, 24, 48)
    assert said.endswith("(size, order and range from preprocessor_config.json)")
    assert centre(path, plain()) == pytest.approx(expected, abs=1e-6)
    assert centre(path, ls.image(plain(), order="bgr")) == pytest.approx(expected[::-1], abs=1e-6)
    assert centre(path, ls.image(plain(), scale=1)) == list(COLOUR)


def test_a_configs_switches(beside):
    off = {"do_normalize": False, "do_rescale": False, "do_flip_channel_order": True}
    assert centre(beside(IMAGENET | off), plain()) == [50, 100, 200]
    shifted = {"rescale_factor": 1 / 100, "rescale_offset": True, "do_normalize": False}
    assert centre(beside(shifted), plain()) == [1, 0, -0.5]
    assert centre(beside(IMAGENET, "uint8[1,3,h,w]"), plain()) == list(COLOUR)
    assert "0–1 (assumed)" in fed(beside({"feature_size": 80}), plain())[1]


@pytest.mark.parametrize("config", ["{broken", "[]", '{"image_std": [0, 1, 1]}', '{"size": -3}'])
def test_a_broken_config_is_named_and_stops_only_pictures(beside, config):
    model = ls.load(beside(config))
    with pytest.raises(ls.UsageError, match=r"preprocessor_config\.json"):
        model.trace(plain())
    assert model.trace().failure is None
    assert model.trace(ls.image(plain(), order="rgb", scale=1, size=8))["y"].max == 200


@pytest.mark.parametrize("fit", ["letterbox", "stretch", "crop"])
@pytest.mark.parametrize("align", ["center", "top-left"])
def test_the_mapping_leads_back_to_the_photo(fit, align):
    photo = Image.new("RGB", (1280, 720))
    photo.paste((255, 0, 0), (400, 200, 640, 500))
    picture, mapping = ls.letterbox(photo, (416, 320), fit=fit, align=align)
    found = picture.getchannel("R").point(lambda level: 255 * (level > 127)).getbbox()
    assert picture.size == (416, 320)
    np.testing.assert_allclose(mapping.to_original(found), [400, 200, 640, 500], atol=3)
    np.testing.assert_allclose(mapping.from_original(mapping.to_original(found)), found)


@pytest.mark.parametrize(
    ("kind", "make", "words"),
    [
        ("float[1,10]", plain, "float32 1×10, which cannot hold a picture"),
        ("int64[batch,sequence]", plain, "cannot hold a picture"),
        ("float[1,3,8,8]", lambda: ls.image(plain(), size=16), "cannot be 16×16"),
        ("float[1,1,8,8]", lambda: ls.image(plain(), mean=[1, 2, 3]), "has 3 numbers"),
        ("uint8[1,3,8,8]", lambda: ls.image(plain(), scale=1 / 255), "cannot hold pixels"),
        ("float[1,3,8,8]", lambda: ls.image(plain(), order="gbr"), "'rgb' or 'bgr'"),
        ("float[1,3,8,8]", lambda: ls.image(plain(), std=0), "other than zero"),
        ("float[1,3,8,8]", lambda: ls.image(np.zeros((8, 8, 3))), "uint8"),
        ("float[1,3,8,8]", lambda: [plain()], "not a list"),
        ("float[1,3,8,8]", lambda: b"\x89PNG", "not text or bytes"),
        ("float[1,3,8,8]", lambda: __file__, "as a picture"),
    ],
)
def test_misuse_is_explained(kind, make, words):
    with pytest.raises(ls.UsageError, match=words):
        fed(kind, make())
