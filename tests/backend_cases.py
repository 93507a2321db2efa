"""ONNX's own node cases, as an oracle. Run this file to go through all of them."""

import os
import sys
import warnings
from functools import cache

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx.backend.test.case.node import collect_testcases

import layerscope as ls


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def plain_value(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain_value(member) for member in value]
    return None if value is None else np.asarray(value)


def feed_and_outputs(case):
    inputs, outputs = ([plain_value(value) for value in side] for side in case.data_sets[0])
    graph = case.model.graph
    feed = {port.name: value for port, value in zip(graph.input, inputs, strict=False)}
    return feed, {port.name: value for port, value in zip(graph.output, outputs, strict=False)}


def same(got, want, rtol, atol):
    if isinstance(want, list):
        return len(got) == len(want) and all(
            same(a, b, rtol, atol) for a, b in zip(got, want, strict=True)
        )
    if want is None or got is None:
        return got is want
    if want.dtype.kind in "OU":
        return got.tolist() == want.tolist()
    wide = (np.asarray(side).astype(float) for side in (got, want))
    return got.shape == want.shape and np.allclose(*wide, rtol, atol, equal_nan=True)


def plain_runtime_passes(case):
    feed, outputs = feed_and_outputs(case)
    ort.set_default_logger_severity(4)
    try:
        session = ort.InferenceSession(case.model.SerializeToString(), enable_fallback=False)
        results = zip(session.run(None, feed), outputs.values(), strict=True)
        return all(same(got, want, case.rtol, case.atol) for got, want in results)
    except Exception:
        return False


def trace_problem(case):
    """What is wrong with the trace's shapes, dtypes or fetched values, if anything."""
    feed, outputs = feed_and_outputs(case)
    trace = ls.load(case.model).trace(feed)
    if trace.failure:
        return trace.failure.message
    for name, want in outputs.items():
        got = trace[name]
        if isinstance(want, np.ndarray) and got.kind == "tensor":
            if got.shape != want.shape:
                return f"{name} has shape {got.shape}, not {want.shape}"
            if want.dtype.kind != "U" and got.dtype != want.dtype:
                return f"{name} is {got.dtype}, not {want.dtype}"
        elif got.kind == "sequence" and got.shape != (len(want),):
            return f"{name} has length {got.shape}, not {len(want)}"
        # A tap rounds float16 where the plain runtime goes on in float32.
        half = any(getattr(value, "dtype", None) == np.float16 for value in feed.values())
        if not same(got.numpy(), want, *((1e-2, 1e-2) if half else (case.rtol, case.atol))):
            return f"{name} has other values"
    return None


if __name__ == "__main__":
    cases = [case for case in all_cases() if plain_runtime_passes(case)]
    problems = {case.name: problem for case in cases if (problem := trace_problem(case))}
    for case_name, text in problems.items():
        print(f"{case_name}: {text}")
    print(f"{len(cases) - len(problems)} of the {len(cases)} cases that onnxruntime passes")
    sys.exit(bool(problems))
