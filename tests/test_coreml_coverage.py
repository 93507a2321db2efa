"""Everything that Core ML defines has a lowering, and a sample of Apple's tests agrees with it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from builders import needs
from coreml_coverage import PAGE, table
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from coremltools.proto import NeuralNetwork_pb2

from layerscope.formats.coreml.lowering.control import CONTROL_LAYERS, CONTROL_OPERATORS
from layerscope.formats.coreml.lowering.registry import LAYERS, OPERATORS

# Why each of these differs is in docs/coreml.md.
EXPLAINED = re.compile(
    r"""(?x) NewLayersSimpleTest\.test_topk_cpu
    | TestResample\.test_builder_to_backend_smoke.*precision='fp32'
    | TestCropResize\.test_builder_to_backend_(smoke|ios1[67])
    | TestScatter\w*\.test_ios17_invalid_indices.*validate_indices=False"""
)


def test_every_layer_and_operator_is_registered():
    layers = NeuralNetwork_pb2.NeuralNetworkLayer.DESCRIPTOR.oneofs_by_name["layer"].fields
    assert {field.name for field in layers} == {*LAYERS, *CONTROL_LAYERS, "custom"}
    # One is private to the converter, which in turn writes the other only to the file.
    operators = SSAOpRegistry.core_ops.keys() - {"_const_symbolic"} | {"write_state"}
    assert operators == {*OPERATORS, *CONTROL_OPERATORS, "const"}


def test_the_docs_have_the_table_that_the_registry_gives():
    assert table() in PAGE.read_text(), "Run `python tests/coreml_coverage.py`."


@pytest.mark.timeout(600)
@needs("coremltools", "9.0")
def test_a_sample_of_apples_tests(tmp_path):
    pytest.importorskip("torch")  # Apple's tests import it.
    suite = [sys.executable, Path(__file__).with_name("apple_suite.py")]
    options = ["--per-function=2", "--per-test=12"]
    report = subprocess.run(suite + options, cwd=tmp_path, capture_output=True, text=True).stdout
    counts = re.findall(r"^passed: (\d+) of \d+ (.*)", report, re.M)
    enough = {group for passed, group in counts if int(passed) > 100}
    assert enough >= {"layers", "mlprogram fp16", "mlprogram fp32"}, report
    differing = re.findall(r"^differs: (.*)", report, re.M)
    assert [name for name in differing if not EXPLAINED.match(name)] == []
