"""Each detector's layout is written from known boxes on a photo, and must decode back to them."""

import json
from contextlib import suppress

import numpy as np
import pytest
from builders import load, parse
from coreml_builders import classifier, detector
from numpy.testing import assert_allclose
from onnx import helper
from PIL import Image

import layerscope as ls
from layerscope.analyses.decoding import DECODERS
from layerscope.api.prediction import Decoding, Prediction
from layerscope.cli import main

PHOTO = Image.new("RGB", (256, 128), "grey")
WIDTH, HEIGHT, CLASSES = 128, 96, 3
TRUTH = [(2, 0.9, (20, 10, 100, 90)), (0, 0.6, (150, 40, 250, 120))]
NAMES = ["ant", "bee", "cat"]
CELLS = [
    (x, y, stride)
    for stride in (8, 16, 32)
    for y in range(HEIGHT // stride)
    for x in range(WIDTH // stride)
]


def giving(metadata=(), **outputs):
    """A model for pictures, whose outputs are these arrays."""
    steps = " ".join(f"{name} = Identity(k{name})" for name in outputs)
    text = f"g (float[1,3,{HEIGHT},{WIDTH}] image) => ({', '.join(outputs)}) {{ {steps} }}"
    arrays = {f"k{n}": x.astype("f") if x.dtype == float else x for n, x in outputs.items()}
    model = parse(text, **arrays)
    helper.set_model_props(model, dict(metadata))
    return model


def found_by_a_network(top, count):
    """Corners and scores: faint boxes on the grid, the truth, and a weaker copy of its first."""
    centres = np.resize([((x + 0.5) * s, (y + 0.5) * s) for x, y, s in CELLS], (count, 2))
    corners, scores = np.hstack([centres - 4, centres + 4]), np.full((count, CLASSES), 0.01)
    weaker = (2, 0.5, (22, 12, 100, 90))
    for row, (number, score, box) in zip((5, 40, 41), [*TRUTH, weaker], strict=True):
        corners[row], scores[row, number] = np.array(box) / 2 + [0, top, 0, top], score
    return corners, scores


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def with_objectness(boxes, scores):
    return np.hstack([boxes, np.full((len(boxes), 1), 0.95), scores / 0.95])[None]


def yolov5(top):
    corners, scores = found_by_a_network(top, 3 * len(CELLS))
    return {"out": with_objectness(centred(corners), scores)}


def yolox(top):
    (corners, scores), cells = found_by_a_network(top, len(CELLS)), np.array(CELLS)
    boxes = centred(corners) / cells[:, 2:]
    raw = np.hstack([boxes[:, :2] - cells[:, :2], np.log(boxes[:, 2:])])
    return {"out": with_objectness(raw, scores)}


def finished_yolox(top):
    corners, scores = found_by_a_network(top, len(CELLS))
    return {"out": with_objectness(centred(corners), scores)}


def yolov8(top, extra=0):
    corners, scores = found_by_a_network(top, len(CELLS))
    return {"out": np.hstack([centred(corners), scores, np.full((len(scores), extra), -3)]).T[None]}


def end_to_end(top):
    corners, scores = found_by_a_network(top, 50)
    rows = np.column_stack([corners, scores.max(1), scores.argmax(1)])[[40, 5, 6]]
    return {"out": np.vstack([rows, np.zeros((9, 6))])[None]}


def ssd(top):
    corners, scores = found_by_a_network(top, 50)
    chances = np.column_stack([1 - scores.sum(1), scores])
    return {"scores": chances[None], "boxes": corners[None] / ([WIDTH, HEIGHT] * 2)}


LAYOUTS = [
    ("YOLOv5", yolov5),
    ("YOLOX", yolox),
    ("YOLOX", finished_yolox),
    ("YOLOv8/11", yolov8),
    ("YOLOv8/11", lambda top: {"out": yolov8(top)["out"].transpose(0, 2, 1)}),
    ("YOLOv8/11", lambda top: yolov8(top, 32) | {"prototypes": np.zeros((1, 32, 24, 32))}),
    ("end-to-end N×6", end_to_end),
    ("SSD-style scores and boxes", ssd),
]


@pytest.mark.parametrize(("align", "top"), [("center", 16), ("top-left", 0)])
@pytest.mark.parametrize(("decoder", "layout"), LAYOUTS)
def test_boxes_come_back_in_the_photos_pixels(decoder, layout, align, top):
    out = ls.load(giving(**layout(top))).predict(ls.image(PHOTO, align=align), labels=NAMES)
    assert out.decoder == decoder
    assert [found.label for found in out.detections] == ["cat", "ant"]
    assert_allclose([found.score for found in out.detections], [0.9, 0.6], atol=1e-5)
    assert_allclose([found.box for found in out.detections], [b for *_, b in TRUTH], atol=1e-2)
    assert f"Decoder: {decoder}" in repr(out)
    drawn = out.draw()
    assert drawn.getpixel((20, 60)) != drawn.getpixel((60, 60)) == PHOTO.getpixel((0, 0))


def test_a_suppression_pipeline_has_its_own_labels():
    out = ls.load(detector()).predict(Image.effect_noise((64, 64), 60))
    assert out.decoder == "Core ML suppression stage"
    assert [found.label for found in out.detections] == [
        NAMES[n] for n in out["confidence"].argmax(1)
    ]
    x, y, width, height = out["coordinates"][0] * 64
    corners = np.clip([x - width / 2, y - height / 2, x + width / 2, y + height / 2], 0, 64)
    assert_allclose(out.detections[0].box, corners)


def test_when_unsure_it_shows_the_raw_outputs_and_takes_the_users_word():
    model = ls.load(giving(**finished_yolox(16)))  # With no labels, it may be YOLOv8 transposed.
    out = model.predict(PHOTO)
    assert (out.decoder, "Decoder" in repr(out)) == (None, False)
    with pytest.raises(ls.UsageError, match=r"No decoder is sure that `out` \(1×252×8\)"):
        out.detections  # noqa: B018
    assert model.predict(PHOTO, decoder="yolox", threshold=0.7).detections[0].label == "class 2"
    with pytest.raises(ls.UsageError, match="layout that `ssd` reads"):
        model.predict(PHOTO, decoder="ssd")

    def mine(outputs):
        return [(1, outputs["out"][0, 0, 4], (0, 16, 64, 80)), ("other", 0.1, (0, 0, 1, 1))]

    out = model.predict(PHOTO, decoder=mine, labels=NAMES)
    assert (out.decoder, out.detections) == (
        "mine",
        [("bee", pytest.approx(0.95), (0, 0, 128, 128))],
    )


@pytest.mark.parametrize(
    "array",
    [np.linspace(-3, 3, 384)[None], np.linspace(0, 1, 3 * 96 * 128).reshape(1, 3, 96, 128)],
    ids=["embedding", "picture"],
)
def test_other_outputs_are_not_taken_for_classes_or_masks(array):
    assert ls.load(giving(out=array)).predict(PHOTO).decoder is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeffant\r\nbee \r\n\r\ncat\r\n"),
        ("config.json", json.dumps({"id2label": {"2": "cat", "0": "ant", "1": "bee"}})),
        ("names", "{0: 'ant', 1: 'bee', 2: 'cat'}"),
        ("classes", "ant, bee, cat"),
    ],
)
def test_labels_come_from_the_model_or_the_files_beside_it(tmp_path, name, content):
    is_file = "." in name
    model = giving({} if is_file else {name: content}, out=np.log([[0.2, 0.1, 0.7]]) + 5)
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    (tmp_path / (name if is_file else "unrelated")).write_bytes(content.encode())
    out = ls.load(tmp_path / "net.onnx").predict(PHOTO)
    assert [(label, round(score, 4)) for label, score in out.classes] == [
        ("cat", 0.7),
        ("ant", 0.2),
        ("bee", 0.1),
    ]


def test_wrong_labels_are_misuse_and_any_label_stays_text():
    model = ls.load(giving(out=np.array([[0.2, 0.1, 0.6, 0.1]])))
    with pytest.raises(ls.UsageError, match="2 labels, and the model has 4"):
        model.predict(PHOTO, labels=["a", "b"])
    out = model.predict(PHOTO, labels=["a", "b", "<b>\x1b", "d"])
    assert ("<b>\x1b" not in out._repr_html_(), "\x1b" not in repr(out)) == (True, True)
    assert "█" * 12 in repr(out)


def test_a_core_ml_classifier_shows_its_classes():
    out = ls.load(classifier()).predict([1, 2, 3, 4])
    assert out.classes[0] == (out["label"], out["chances"][out["label"]])


@pytest.mark.parametrize("form", ["logits", "channels last", "numbers", "foreground"])
def test_a_mask_lies_on_the_photo(form):
    numbers = np.zeros((HEIGHT // 2, WIDTH // 2), np.int64)
    numbers[8:24, 32:] = 1  # The photo's top right quarter.
    logits = np.eye(21)[numbers] * 9
    array = {
        "logits": logits.transpose(2, 0, 1),
        "channels last": logits,
        "numbers": numbers,
        "foreground": numbers[None] * 0.98,
    }[form]
    out, expected = ls.load(giving(out=array[None])).predict(PHOTO), np.zeros((128, 256))
    expected[:64, 128:] = 1
    assert_allclose(out.mask, expected)
    assert out.classes == [("class 1", 0.25)]
    assert out.draw().getpixel((200, 30)) != out.draw().getpixel((200, 100))


def wants_blue_bytes():
    """Sure of class 0 if the first channel's left half is near 200 above its right half.

    Far too large pixels also make it sure of class 1, whatever they show.
    """
    weights = np.zeros((3, 8, 8), "f")
    weights[0, :, :4], weights[0, :, 4:] = 1 / 32, -1 / 32
    return load(
        """g (float[1,3,8,8] image) => (logits) {
            flat = Flatten(image)  scores = MatMul(flat, w)  logits = Add(scores, b) }""",
        w=np.column_stack(
            [weights.ravel() / 30, np.full(192, 1 / 5000), *np.zeros((3, 192))]
        ).astype("f"),
        b=np.float32([-0.1, 0, 0, 0, 0]),
    )


def test_the_ranking_finds_the_preparation_and_discounts_what_noise_gets_too():
    photo = Image.new("RGB", (8, 8), (200, 100, 0))
    photo.paste((200, 100, 255), (0, 0, 4, 8))
    model = wants_blue_bytes()
    assert "try_preparations" in repr(model.predict(photo))
    assert "try_preparations" not in repr(
        model.predict(ls.image(photo, order="rgb", scale=1 / 255))
    )
    ranking = model.try_preparations(photo)
    assert (len(ranking), ranking[0].code) == (8, "order='bgr', scale=1.0")
    assert model.predict(ranking[0].image).classes[0] == ranking[0].best
    [fooled] = (a for a in ranking if (a.order, a.scaling) == ("rgb", "0–255"))
    assert fooled.best.score > ranking[0].best.score > 0.4
    assert (fooled.answers_noise_alike, fooled.score < 0.05) == (True, True)
    with pytest.raises(ls.UsageError, match="prepares by itself"):
        ls.load(detector()).try_preparations(photo)


def test_the_command_decodes_draws_and_ranks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.png")
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    (tmp_path / "net.onnx").write_bytes(giving(**yolov8(16)).SerializeToString())
    words = ["predict", "net.onnx", "photo.png", "--json"]
    assert main([*words, "--labels", "names.txt", "--threshold", "0.7", "--draw", "out.jpg"]) == 0
    [found] = json.loads(capsys.readouterr().out)["decoded"]["detections"]
    assert (found["label"], found["box"]) == ("cat", [20, 10, 100, 90])
    assert Image.open("out.jpg").size == PHOTO.size
    assert main([*words, "--try-preparations"]) == 0
    assert len(json.loads(capsys.readouterr().out)["ranking"]) == 8
    assert main([*words, "--decoder", "yolo9000"]) == 2


def test_no_output_trips_a_decoder():
    random, decoded = np.random.default_rng(0), set()
    base = ls.load(giving(out=np.zeros(1))).predict(PHOTO)
    sizes = [0, 1, 1, 1, 1, 2, 4, 6, 8, 21, 24, 32, 252, 756]

    def anything():
        shape = random.choice(sizes, random.integers(0, 5))
        x = np.asarray(random.random(shape if shape.prod() < 1e5 else shape[:2]))
        x = [x, x * 200 - 9, x.round(), x * np.nan, x * 1e300][random.integers(5)]
        with np.errstate(all="ignore"):
            return np.asarray(x).astype(random.choice([*"fffed", "int64", "bool", "uint8"]))

    for _ in range(4000):
        outputs = {name: anything() for name in ("out", "logits")[: random.integers(1, 3)]}
        for decoder in (None, str(random.choice(list(DECODERS)))):
            out = Prediction(base.model, base.prepared, outputs, Decoding(decoder=decoder))
            with suppress(*[ls.UsageError] * bool(decoder)):
                if out.reading:
                    json.dumps([out.reading.to_json(), out.reading.text()], allow_nan=False)
                    decoded.add((out.decoded.kind, out.draw(64).size))
    assert decoded == {(kind, (64, 32)) for kind in ("detections", "classes", "mask")}
