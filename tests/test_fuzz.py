"""A damaged file gives a result or an error of ours, whatever is then done with it.

For a longer campaign: `python tests/test_fuzz.py FIRST_SEED COUNT`.
"""

import json
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import MutableSequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from builders import noise, parse, small_cnn
from coreml_builders import Model_pb2, accumulator, classifier, detector, two_layers

import layerscope as ls
from layerscope.jupyter.protocol import structure

INSIDE = "net.mlpackage/Data/com.apple.CoreML"
BRANCHING = """g (float[2,600] x, bool c) => (float[2,2] y) {
    z = If(c) <
        then_branch = t () => (float[2,2] p) { p = MatMul(x, w) },
        else_branch = e () => (float[2,2] q) { q = Constant<value = float[2,2] {1,2,3,4}>() }>
    y = f.Twice<slope = 0.5>(z) }
    <domain: "f", opset_import: ["": 18]> Twice <slope> (a) => (b) {
        h = LeakyRelu<alpha: float = @slope>(a)  b = Add(h, h) }"""
# For each file to damage, the one to open.
TARGETS = {
    "cnn.onnx": "cnn.onnx",
    "branching.onnx": "branching.onnx",
    "classifier.mlmodel": "classifier.mlmodel",
    "stateful.mlmodel": "stateful.mlmodel",
    "detector.mlmodel": "detector.mlmodel",
    f"{INSIDE}/model.mlmodel": "net.mlpackage",
    f"{INSIDE}/weights/weight.bin": "net.mlpackage",
    "net.mlpackage/Manifest.json": "net.mlpackage",
    "net.zip": "net.zip",
    "cnn.json": "cnn.onnx",
    "x.npz": "cnn.onnx",
}
PARSERS = {".onnx": onnx.ModelProto, ".mlmodel": Model_pb2.Model}
ODD_VALUES = [None, True, -1, 1e308, 10**30, "", "\0", "../x", [], [[]], {}, {"": None}]


@cache
def sound_files():
    folder = tempfile.TemporaryDirectory()
    home = Path(folder.name)
    for name, proto in {
        "cnn.onnx": small_cnn(),
        "branching.onnx": parse(BRANCHING, imports='"f": 1', w=noise(600, 2)),
        "classifier.mlmodel": classifier(),
        "stateful.mlmodel": accumulator().get_spec(),
        "detector.mlmodel": detector(),
    }.items():
        (home / name).write_bytes(proto.SerializeToString(deterministic=True))
    two_layers().save(str(home / "net.mlpackage"))
    shutil.make_archive(home / "net", "zip", home, "net.mlpackage")
    ls.snapshot(home / "cnn.onnx").save(home / "cnn.json")
    np.savez_compressed(home / "x.npz", image=noise(1, 3, 4, 4))
    return folder


def damaged(content, parser, chooser):
    if content.startswith(b"{") and chooser.random() < 0.8:
        return json.dumps(with_odd_value(json.loads(content), chooser)).encode()
    if parser and chooser.random() < 0.6:  # Most changed bytes would only fail to parse.
        return with_odd_field(parser.FromString(content), chooser)
    data = bytearray(content)
    for _ in range(chooser.choice([1, 1, 2, 4])):
        # Structure lies at a file's ends, and weights in its middle.
        at = int(len(data) * chooser.betavariate(0.3, 0.3)) % len(data)
        kind = chooser.random()
        if kind < 0.6:
            data[at] ^= 1 << chooser.randrange(8)
        elif kind < 0.9:
            data[at] = chooser.choice([0, 1, 127, 255])
        else:
            data[at + 1 : at + chooser.choice([2, 9, len(data)])] = b""
    return bytes(data)


def leaves(message):
    """Each field that holds a number, a name or a list, with the message that has it."""
    for field, value in message.ListFields():
        if not field.message_type or not hasattr(value, "DESCRIPTOR"):
            yield message, field.name
        if field.message_type:
            members = value.values() if hasattr(value, "keys") else value
            for member in [value] if hasattr(value, "DESCRIPTOR") else members:
                yield from leaves(member) if hasattr(member, "DESCRIPTOR") else ()


def with_odd_field(whole, chooser):
    for _ in range(chooser.choice([1, 1, 2])):
        fields = sorted(leaves(whole), key=lambda leaf: leaf[1])  # Maps have no order.
        message, name = chooser.choice(fields)
        value, changes = getattr(message, name), chooser.random() < 0.75
        with suppress(ValueError):  # The field cannot hold it.
            if changes and type(value) in (int, float):
                setattr(message, name, chooser.choice([-1, 0, 1, 2, 7, 99, 2**31 - 1, 2**40]))
            elif changes and type(value) is str:
                texts = [getattr(*leaf) for leaf in fields if type(getattr(*leaf)) is str]
                setattr(message, name, chooser.choice(texts))
            elif changes and isinstance(value, MutableSequence):
                chooser.choice([value.pop, value.reverse, partial(value.append, value[0])])()
            else:
                message.ClearField(name)
    return whole.SerializeToString()


def with_odd_value(item, chooser):
    if not (item and isinstance(item, list | dict)) or chooser.random() < 0.1:
        return chooser.choice(ODD_VALUES)
    keys = list(item) if isinstance(item, dict) else range(len(item))
    key = "nodes" if "nodes" in keys and chooser.random() < 0.6 else chooser.choice(keys)
    item[key] = with_odd_value(item[key], chooser)
    return item


def use(target, seed):
    """Whether it all went as for a sound file."""
    sound = Path(sound_files().name)
    with tempfile.TemporaryDirectory() as scratch:
        home = shutil.copytree(sound, Path(scratch, "copy"))
        file = home / target
        file.write_bytes(damaged(file.read_bytes(), PARSERS.get(file.suffix), random.Random(seed)))
        try:
            model = ls.load(home / TARGETS[target])
            if target == "cnn.json":
                found = ls.snapshot(model).against(home / target)
                return repr(found) and found.same
            found = ls.check(model, home / target if target == "x.npz" else None)
        except ls.LayerscopeError as error:
            assert str(error)  # noqa: PT017
            return False
        json.dumps([structure(model), found.to_json()])
        for step in (
            lambda: (model, found, found.trace, [node.attributes for node in model.nodes]),
            lambda: (model.svg(), model.source.viewer_copy().file_name),
            lambda: (model.cost(), ls.snapshot(model).save(home / "new.json")),
            lambda: ls.diff(sound / TARGETS[target], model),
            lambda: ls.compare(sound / TARGETS[target], model),
            lambda: model.truncate(model.nodes[0].id) if model.nodes else None,
            lambda: (found.repaired(), model.save(home / f"new{model.source.suffix}")),
        ):
            with suppress(ls.LayerscopeError):
                repr(step())
        return not found.has_errors


@pytest.mark.parametrize("target", TARGETS)
def test_damage_gives_a_result_or_a_clear_error(target):
    outcomes = Counter(bool(use(target, seed)) for seed in range(30))
    assert outcomes[False] >= 3


if __name__ == "__main__":
    import resource
    import signal
    import traceback

    first, count = map(int, sys.argv[1:3])
    sound_files()
    resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    places = set()
    for seed in range(first, first + count):
        for target in TARGETS:
            signal.alarm(20)
            try:
                use(target, seed)
            except BaseException as error:
                frames = traceback.extract_tb(error.__traceback__)
                ours = [
                    f"{Path(f.filename).name}:{f.lineno}"
                    for f in frames
                    if "layerscope/" in f.filename
                ]
                if (place := (type(error), *ours[-1:])) not in places:
                    places.add(place)
                    print(Path(target).name, seed, repr(error)[:150], *ours[-4:], flush=True)
    print(f"{count * len(TARGETS):,} files, {len(places)} kinds of failure")
    sys.exit(bool(places))
