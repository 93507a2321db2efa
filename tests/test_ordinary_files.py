"""Files as people really have them give the same result as clean ones."""

import json
import shutil
import unicodedata
from zipfile import ZipFile

import numpy as np
import onnx
import pillow_heif
import pytest
from builders import noise, parse, plain_run, small_cnn
from coreml_builders import two_layers, two_layers_by_formula
from PIL import ExifTags, Image, ImageCms
from processes import confined
from test_pictures import STORED, fed

import layerscope as ls
from layerscope.cli import main

pillow_heif.register_heif_opener()
# Four flat colours, which even a lossy format keeps away from their edges.
CORNERS = np.uint8([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 220]]])
SCENE = CORNERS.repeat(32, 0).repeat(48, 1)
FEED = {"image": noise(1, 3, 8, 8)}


def corners_of(given):
    array, said = fed("uint8[1,64,96,3]", given)
    return array[0, 16::32, 24::48].astype(int), said


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["JPG", "webp", "tif", "HEIC"])
def test_every_orientation_in_every_format(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"photo.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation](SCENE)).save(path, exif=exif.tobytes())
    seen, said = corners_of(path)
    assert abs(seen - CORNERS).max() < 8
    assert ("turned upright" in said) == (orientation != 1)
    with Image.open(path) as opened:
        for _ in range(2):  # The user's own image is left as it was.
            assert (corners_of(opened)[0] == seen).all()


GREY = SCENE[..., 0]
FORMS = {
    "grey.png": (Image.fromarray(GREY), CORNERS[..., :1]),
    "grey.jpg": (Image.fromarray(GREY), CORNERS[..., :1]),
    "grey and alpha.png": (Image.fromarray(GREY).convert("LA"), CORNERS[..., :1]),
    "palette.png": (Image.fromarray(SCENE).quantize(), CORNERS),
    "palette.gif": (Image.fromarray(SCENE).quantize(), CORNERS),
    "alpha.webp": (Image.fromarray(SCENE).convert("RGBA"), CORNERS),
    "alpha.tiff": (Image.fromarray(SCENE).convert("RGBA"), CORNERS),
    "cmyk.jpg": (Image.fromarray(SCENE).convert("CMYK"), CORNERS),
    "cmyk.tiff": (Image.fromarray(SCENE).convert("CMYK"), CORNERS),
    "one bit.png": (Image.fromarray(GREY > 128), (CORNERS[..., :1] > 128) * 255),
    "16 bits.png": (Image.fromarray(GREY * np.uint16(257)), CORNERS[..., :1]),
    "16 bits.pgm": (Image.fromarray((GREY * np.uint16(257)).astype(np.int32)), CORNERS[..., :1]),
    "16 bits.heic": (Image.fromarray(GREY * np.uint16(257)), CORNERS[..., :1]),
    "big-endian.tif": (Image.fromarray((GREY * np.uint16(257)).astype(">u2")), CORNERS[..., :1]),
    "plain.bmp": (Image.fromarray(SCENE), CORNERS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_kind_of_pixel(tmp_path, name):
    picture, expected = FORMS[name]
    picture.save(tmp_path / name)
    misnamed = (tmp_path / name).rename(tmp_path / "download.jpeg")
    assert abs(corners_of(misnamed)[0] - expected).max() < 8


def test_a_palettes_transparent_colour_shows_white(tmp_path):
    picture = Image.fromarray(SCENE).quantize()
    picture.save(tmp_path / "p.png", transparency=picture.getpixel((0, 0)))
    assert corners_of(tmp_path / "p.png")[0][0].tolist() == [[255, 255, 255], [40, 200, 40]]


def test_a_colour_profile_is_followed_unless_it_is_srgb_or_broken(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "Blue".encode("utf-16-be"))
    for profile, stored in ((swapped, SCENE[..., ::-1]), (srgb, SCENE), (b"broken", SCENE)):
        Image.fromarray(stored).save(tmp_path / "p.png", icc_profile=profile)
        seen, said = corners_of(tmp_path / "p.png")
        assert abs(seen - CORNERS).max() <= (profile is swapped)
        assert ("converted from Blue" in said) == (profile is swapped)


def test_two_hundred_megapixels(tmp_path, cnn_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    size, limit = (16320, 12240), Image.MAX_IMAGE_PIXELS
    stored = Image.fromarray(np.rot90(CORNERS))
    stored.resize(size, Image.Resampling.NEAREST).save(tmp_path / "huge.jpg", exif=exif)
    trace = ls.load(cnn_path).trace(tmp_path / "huge.jpg")
    assert trace.inputs["image"].mapping.original == size[::-1]
    seen = trace["image"].numpy()[0, :, 160::320, 120::240].transpose(1, 2, 0) * 255
    assert abs(seen - CORNERS).max() < 4
    assert trace["low"].heat_map().size == (480, 640)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With `Mes modèles/Réseau 1.ONNX`, its accents stored as macOS may store them."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / unicodedata.normalize("NFD", "Mes modèles")).mkdir()
    (folder / "Réseau 1.ONNX").write_bytes(small_cnn().SerializeToString())
    (folder / "Réseau 1.ONNX").rename(folder / unicodedata.normalize("NFD", "Réseau 1.ONNX"))
    with open(folder / "IN PUT.NPY", "wb") as file:
        np.save(file, FEED["image"])
    return folder


@pytest.mark.parametrize(
    "folder",
    ["Mes modèles/", "~/Mes modèles/", "Mes modèles\\", "~\\Mes modèles\\", ".\\Mes modèles\\"],
)
def test_paths_as_people_write_them(home, folder, capsys):
    model, array = f"{folder}Réseau 1.ONNX", f"{folder}IN PUT.NPY"
    expected = plain_run(small_cnn(), FEED)["logits"]
    np.testing.assert_allclose(ls.load(model).predict(array)["logits"], expected, 1e-5)
    assert main(["predict", model, f"image={array}", "-o", f"{folder}out.npz"]) == 0
    np.testing.assert_allclose(np.load(home / "out.npz")["logits"], expected, 1e-5)
    assert main(["sweep", model, array]) == 0
    assert main(["truncate", model, "low", "-o", f"{folder}HEAD.ONNX"]) == 0
    assert onnx.load_from_string((home / "HEAD.ONNX").read_bytes()).graph.output[0].name == "low"


def test_weights_that_were_exported_on_windows(tmp_path):
    (tmp_path / "data").mkdir()
    options = {"save_as_external_data": True, "location": "data/w.bin"}
    onnx.save(small_cnn(), path := tmp_path / "m.onnx", **options)
    path.write_bytes(path.read_bytes().replace(b"data/w.bin", b"data\\w.bin"))
    model, expected = ls.load(path), plain_run(small_cnn(), FEED)["logits"]
    for logits in (model.predict(FEED)["logits"], model.trace(FEED)["logits"].numpy()):
        np.testing.assert_allclose(logits, expected, 1e-4)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    two_layers().save(str(path := tmp_path_factory.mktemp("saved") / "net.mlpackage"))
    return path


def as_cache_links(package, folder):
    (folder / "blobs").mkdir()
    for at, file in enumerate(own for own in package.rglob("*") if own.is_file()):
        link = folder / "snapshots/main" / file.relative_to(package.parent)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shutil.copy(file, folder / "blobs" / f"{at:x}0f3"))
    return folder / "snapshots/main/net.mlpackage"


def as_windows_zip(package, folder):
    with ZipFile(folder / "NET.MLPACKAGE.ZIP", "w") as archive:
        for file in sorted(package.rglob("*")):
            name = "\\".join(file.relative_to(package.parent).parts) + "\\" * file.is_dir()
            archive.writestr(name, b"" if file.is_dir() else file.read_bytes())
    return archive.filename


def in_capitals(package, folder):
    return f"{shutil.copytree(package, folder / 'NET.MLPACKAGE')}/"


@pytest.mark.parametrize("form", [as_cache_links, as_windows_zip, in_capitals])
def test_packages_as_people_have_them(package, tmp_path, form):
    model, x = ls.load(form(package, tmp_path)), noise(2, 40)
    for y in (model.predict(x)["y"], model.trace(x)["y"].numpy()):
        np.testing.assert_allclose(y, two_layers_by_formula(x), atol=1e-4)


def test_a_link_whose_download_is_missing_says_so(tmp_path):
    (tmp_path / "model.onnx").symlink_to("../blobs/1f0c")
    with pytest.raises(ls.UsageError, match=r"link to `\.\./blobs/1f0c`, which is not there"):
        ls.load(tmp_path / "model.onnx")


def test_a_read_only_folder(tmp_path, cnn_path, photo_path):
    tmp_path.chmod(0o555)
    told = confined(
        tmp_path,
        "print(ls.check('cnn.onnx', 'photo.png').has_errors)",
        "print(ls.compare('cnn.onnx', 'cnn.onnx', 'photo.png').close)",
        "ls.load('cnn.onnx').truncate('low').save('head.onnx')",
    )
    assert told == ["False", "True", "UsageError: Cannot write `head.onnx`: Permission denied."]


SAVED = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n") + "\n\n").encode(),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["labels.txt", "config.json"])
def test_labels_and_configs_as_people_save_them(tmp_path, how, name):
    text = """g (float[1,3,8,8] x) => (float[1,3] y) {
        pooled = GlobalAveragePool(x)  flat = Flatten(pooled)  y = Softmax(flat) }"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    names = ["rouge", "vert pâle", "bleu"]
    listed = json.dumps({"id2label": dict(enumerate(names))}, indent=1, ensure_ascii=False)
    (tmp_path / name).write_bytes(SAVED[how]("\n".join(names) if "txt" in name else listed))
    config = json.dumps({"image_mean": [0, -2, 0], "image_std": [1, 1, 1]}, indent=1)
    (tmp_path / "preprocessor_config.json").write_bytes(SAVED[how](config))
    model, black = ls.load(tmp_path / "m.onnx"), Image.new("RGB", (8, 8))
    for out in (model.predict(black), model.predict(black, labels=tmp_path / name)):
        assert out.classes[0] == ("vert pâle", pytest.approx(np.e**2 / (np.e**2 + 2)))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_labels_in_another_encoding_name_the_cause(tmp_path, cnn_path, encoding):
    (tmp_path / "names.txt").write_text("é\n" * 8, encoding)
    with pytest.raises(ls.UsageError, match=r"names\.txt.*UTF-8"):
        ls.load(cnn_path).predict(labels=tmp_path / "names.txt")
