"""A pytest plugin that runs the tests shipped in coremltools with layerscope as Apple's runtime.

python tests/apple_suite.py [--per-function N] [--seed N] [--as-written] [PYTEST OPTION ...]
"""

import gc
import os
import random
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls

SUITES = [
    "coremltools.test.neural_network.test_numpy_nn_layers",
    "coremltools.converters.mil.mil.ops.tests",
]
# Apple's "fp32" variants allow an error of 1e-4, also for float16 tensors, which cannot meet that.
HAS_HALVES = re.compile(r"precision='fp32'.*(float16|dtype=fp16)")
HALF_STEP = 2**-10


class _State(dict):
    read_state, write_state = dict.__getitem__, dict.__setitem__


class _NativeModel:
    """Only the part of `MLModel` that is missing off a Mac, so that its own checks still run."""

    def __init__(self, answer, path, compute_units, function, *_):
        self._answer = answer
        self._folder = tempfile.TemporaryDirectory()  # MLModel may delete the original at once.
        copy = shutil.copytree if os.path.isdir(path) else shutil.copy
        self._open = partial(
            ls.load, copy(path, Path(self._folder.name, Path(path).name)), function=function or None
        )

    def predict(self, inputs, state=None):
        return self._answer(self._open(), inputs, state)

    def newState(self):  # noqa: N802
        return _State(self._open().make_state())


def stand_in(patch, answer):
    """Make coremltools believe that it is on a Mac, whose runtime is `answer`."""
    import coremltools

    mac = {"_is_macos": lambda: True, "_IS_MACOS": True, "_macos_version": lambda: (26, 0)}
    for name, module in list(sys.modules.items()):
        for fact in mac.keys() & vars(module) if name.startswith("coremltools") else ():
            patch.setattr(module, fact, mac[fact])
    native = partial(_NativeModel, answer)
    native.maximum_supported_specification_version = lambda: 10
    patch.setattr(coremltools.models.model, "_MLModelProxy", native)


def answer_like_apple(model, inputs, state=None):
    try:
        return dict(ls.load(model).predict(inputs, state=state))
    except ls.ModelError as error:
        # Tests of invalid indices look for these words.
        raise RuntimeError(f"Error computing NN outputs: {error}") from None


def _close_for_float16(assert_allclose, actual, desired, rtol=1e-7, atol=0):
    largest = max(np.abs(np.asarray(desired, float)).max(initial=0), 1)
    assert_allclose(actual, desired, rtol, max(atol, 4 * HALF_STEP * largest))


class Tally:
    """Counts the tests that reach `predict`. The others say nothing about layerscope."""

    def __init__(self, config):
        self._config = config
        self._predictions = 0
        self._outcomes = defaultdict(Counter)
        self._failures = []

    def answer(self, *arguments):
        self._predictions += 1
        if self._predictions == self._config.option.per_test:
            raise pytest.skip.Exception("enough predictions", _use_item_location=True)
        return answer_like_apple(*arguments)

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc):
        # Here, since making an item of each case takes longer than running the sample.
        if most := self._config.option.per_function:
            chooser = random.Random(f"{self._config.option.seed} {metafunc.function.__qualname__}")
            metafunc._calls = chooser.sample(metafunc._calls, min(most, len(metafunc._calls)))

    @pytest.fixture(autouse=True)
    def _same_data_in_any_order(self, request, monkeypatch):
        import torch

        self._predictions = 0
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(zlib.crc32(request.node.name.encode()))
        if HAS_HALVES.search(request.node.name) and not self._config.option.as_written:
            widened = partial(_close_for_float16, np.testing.assert_allclose)
            monkeypatch.setattr(np.testing, "assert_allclose", widened)
        with tempfile.TemporaryDirectory() as folder:
            monkeypatch.setattr(tempfile, "tempdir", folder)
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.when == "call" and self._predictions:
            backend = getattr(item, "callspec", None) and item.callspec.params.get("backend")
            group = f"{backend.backend} {backend.precision}" if backend else "other operator tests"
            group = "layers" if item.module.__name__ == SUITES[0] else group
            group += " with float16 tensors" * bool(HAS_HALVES.search(item.name))
            stopped = self._predictions == self._config.option.per_test and report.skipped
            self._outcomes[group][good := report.passed or stopped] += 1
            self._failures += [] if good else [f"{item.cls.__name__}.{item.name}"]
        return report

    def pytest_terminal_summary(self, terminalreporter):
        for name in self._failures:
            terminalreporter.write_line(f"differs: {name}")
        for group, counts in sorted(self._outcomes.items()):
            terminalreporter.write_line(f"passed: {counts[True]} of {counts.total()} {group}")


def pytest_addoption(parser):
    parser.addoption("--per-function", type=int, help="sample so many cases of each test")
    parser.addoption("--per-test", type=int, help="end a test at this prediction")
    parser.addoption("--as-written", action="store_true", help="widen no tolerance")
    parser.addoption("--seed", type=int, default=0)


def pytest_configure(config):
    patch, tally = pytest.MonkeyPatch(), Tally(config)
    patch.setenv("INCLUDE_MIL_FP32_UNIT_TESTS", "1")  # The float16 ones allow an error of 0.5.
    patch.setattr(gc, "collect", lambda *_: 0)  # Else nine tenths of each conversion go there.
    stand_in(patch, tally.answer)
    config.add_cleanup(patch.undo)
    config.pluginmanager.register(tally)


if __name__ == "__main__":
    options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-c", os.devnull, "-k", "not gpu"]
    options += ["-p", "no:cacheprovider", *sys.argv[1:], "--pyargs", *SUITES]
    sys.exit(pytest.main(options, [sys.modules[__name__]]))
