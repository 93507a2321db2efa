"""Opening Core ML in each form that it comes in, and saving it."""

import json
import shutil
import subprocess
import sys
from zipfile import ZipFile

import coremltools as ct
import numpy as np
import pytest
from coreml_builders import (
    classifier,
    detector,
    noise,
    two_layers,
    two_layers_by_formula,
)
from numpy.testing import assert_allclose

import layerscope as ls
from layerscope.cli import main

X = noise(2, 40)
INSIDE = "Data/com.apple.CoreML"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 7000\n"


@pytest.fixture(scope="module")
def converted():
    return two_layers()


@pytest.fixture
def package(converted, tmp_path):
    converted.save(str(tmp_path / "net.mlpackage"))
    return tmp_path / "net.mlpackage"


def zipped(package, root, name="net"):
    return shutil.make_archive(package.parent / name, "zip", root, package.relative_to(root))


FORMS = {
    "folder": lambda package: package,
    "with a slash": lambda package: f"{package}/",
    "renamed": lambda package: package.rename(package.with_name("My Model.MLPACKAGE")),
    "inner file": lambda package: package / INSIDE / "model.mlmodel",
    "zip": lambda package: zipped(package, package.parent),
    "zip of its contents": lambda package: zipped(package, package),
    "MLModel": lambda package: ct.models.MLModel(str(package)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_package_opens_in_every_form(package, form):
    model = ls.load(FORMS[form](package))
    assert_allclose(model.predict(X)["y"], two_layers_by_formula(X), atol=1e-4)
    assert [node.op for node in model.nodes if node.op != "const"] == ["linear", "relu", "linear"]


def test_a_network_opens_from_a_file_bytes_or_a_spec(tmp_path):
    spec = classifier()
    (tmp_path / "net.bin").write_bytes(spec.SerializeToString())
    models = list(map(ls.load, (tmp_path / "net.bin", spec.SerializeToString(), spec)))
    spec.Clear()
    logits = noise(3, 4) @ noise(4) + noise(3)
    chances = dict(zip(("ant", "bee", "cat"), np.exp(logits) / np.exp(logits).sum(), strict=True))
    for out in (model.predict(noise(4)) for model in models):
        assert out["chances"] == pytest.approx(chances)
        assert out["label"] == max(chances, key=chances.get)


def test_coremltools_is_not_imported(package):
    code = "import sys, layerscope as ls; ls.load(sys.argv[1]).trace(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, package], capture_output=True, text=True)
    assert done.stderr == ""
    assert {"coremltools", "torch", "numpy"} & set(done.stdout.split()) == {"numpy"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: shutil.rmtree(file.parent), "weight.bin"),
        (lambda file: file.write_bytes(POINTER), "LFS"),
        (lambda file: file.write_bytes(file.read_bytes()[:500]), "weight.bin"),
        (lambda file: file.write_bytes(b""), "weight.bin"),
    ],
)
def test_a_package_without_its_weights_has_its_declared_shapes(package, damage, words):
    damage(package / INSIDE / "weights/weight.bin")
    model = ls.load(package)
    assert [n.writes[0].shape for n in model.nodes if n.op == "linear"] == [(2, 40), (2, 5)]
    failure = model.trace().failure
    assert failure.code.startswith("external-data")
    assert words in failure.message
    with pytest.raises(ls.ModelError, match=words):
        model.predict()


def test_a_spec_alone_says_that_its_weights_are_elsewhere(converted):
    assert ls.load(converted.get_spec()).trace().failure.code == "external-data-missing"


@pytest.mark.parametrize("packed", [False, True])
def test_a_compiled_model_says_what_to_open(tmp_path, packed):
    (folder := tmp_path / "net.mlmodelc").mkdir()
    (folder / "coremldata.bin").write_bytes(bytes(9))
    with pytest.raises(ls.ModelError, match=r"compiled.*\n.*`.mlmodel` or `.mlpackage`"):
        ls.load(zipped(folder, tmp_path) if packed else folder)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "empty"), (POINTER, "LFS"), (classifier().SerializeToString()[:-40], "cut short")],
    ids=["empty", "pointer", "cut"],
)
def test_a_damaged_file_names_the_cause(tmp_path, content, words):
    (tmp_path / "net.mlmodel").write_bytes(content)
    with pytest.raises(ls.ModelError, match=words):
        ls.load(tmp_path / "net.mlmodel")


def test_a_package_cannot_reach_outside_itself(package, tmp_path):
    shutil.copy(package / INSIDE / "weights/weight.bin", tmp_path / "secret.bin")
    spec = ct.utils.load_spec(str(package))
    for operation in spec.mlProgram.functions["main"].block_specializations["CoreML7"].operations:
        if "val" in operation.attributes and operation.attributes["val"].HasField("blobFileValue"):
            operation.attributes["val"].blobFileValue.fileName = "@model_path/../../../secret.bin"
    (package / INSIDE / "model.mlmodel").write_bytes(spec.SerializeToString())
    assert ls.load(package).trace().failure.code == "external-data-outside"

    (tmp_path / "other.mlmodel").write_bytes(classifier().SerializeToString())
    manifest = json.loads((package / "Manifest.json").read_text())
    manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"] = "../../other.mlmodel"
    (package / "Manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ls.ModelError, match=r"net\.mlpackage"):
        ls.load(package)


def test_a_zip_with_two_models_is_ambiguous(tmp_path):
    with ZipFile(tmp_path / "both.zip", "w") as archive:
        for name in ("a.mlmodel", "b.mlmodel"):
            archive.writestr(name, classifier().SerializeToString())
    with pytest.raises(ls.ModelError, match="2 Core ML models"):
        ls.load(tmp_path / "both.zip")


def test_weights_that_change_on_disk_are_noticed(package):
    model = ls.load(package)
    model.predict(X)
    two_layers(seed=1).save(str(package))
    with pytest.raises(ls.ModelError, match="changed"):
        model.predict(X)
    assert_allclose(ls.load(package).predict(X)["y"], two_layers_by_formula(X, 1), atol=1e-4)


def test_coremltools_reads_a_saved_package_and_its_weights(package, tmp_path):
    saved = ls.load(package).save(tmp_path / "copy.mlpackage")
    shutil.rmtree(package)
    found = ct.optimize.coreml.get_weights_metadata(ct.models.MLModel(str(saved)), 100)
    assert [w.val.tolist() for w in found.values()] == [noise(n, 40).tolist() for n in (40, 5)]


def test_saving_spares_the_original_and_other_folders(package, tmp_path):
    (tmp_path / "mine.mlpackage").mkdir()
    model = ls.load(package)
    for path, words in {
        package: "original",
        tmp_path / "mine.mlpackage": "no package",
        tmp_path / "net.mlmodel": "saved as `.mlpackage`",
    }.items():
        with pytest.raises(ls.UsageError, match=words):
            model.save(path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.mlpackage", "net.mlpackage"]


def test_the_command(package, photo_path, tmp_path, monkeypatch, capsys):
    def command(*words):
        status = main([*map(str, words), "--json"])
        return status, json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    ct.utils.save_spec(detector(permuted=False), "faulty.mlmodel")
    ct.utils.save_spec(classifier(), "labels.mlmodel")
    assert command("shapes", package, "-t", "hidden")[1]["tensors"][0]["shape"] == [2, 40]
    assert command("truncate", package, "active")[0] == 0
    assert [port.name for port in ls.load("net.truncated.mlpackage").outputs] == ["active"]
    status, report = command("shapes", "faulty.mlmodel", photo_path)
    assert (status, report["findings"][0]["node"]) == (1, "model1")
    assert command("predict", "faulty.mlmodel", photo_path, "--stage", "model0")[0] == 0
    assert command("predict", "labels.mlmodel", "x=[1,2,3,4]", "-o", "out.npz")[0] == 0
    saved, out = np.load("out.npz"), ls.load("labels.mlmodel").predict([1, 2, 3, 4])
    assert (saved["label"], dict(saved["chances"].tolist())) == (out["label"], out["chances"])
