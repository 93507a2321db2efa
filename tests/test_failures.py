import random

import numpy as np
import onnx
import pytest
from builders import load, noise, parse, small_cnn
from onnx import helper

import layerscope as ls
from layerscope.analyses.failure import cause_in

ODD = {"image": noise(1, 3, 13, 8)}


def test_a_run_fault_names_the_node_and_the_shapes_that_reached_it():
    trace = ls.load(small_cnn()).trace(ODD)
    failure = trace.failure
    assert (failure.code, failure.severity, failure.node) == ("node-failed", "error", "/up/Concat")
    assert "float32 1×16×14×8 and float32 1×16×13×8" in failure.message
    assert "Name:'/up/Concat'" in failure.runtime_message
    assert list(trace) == ["image", "stem", "skip", "down", "low", "up"]
    assert trace["up"].numpy().shape == (1, 16, 14, 8)
    with pytest.raises(KeyError, match=r"no value for `logits`.*/up/Concat"):
        trace["logits"]


def test_predict_raises_the_same_finding():
    model = ls.load(small_cnn())
    with pytest.raises(ls.ModelError, match="1×16×14×8") as raised:
        model.predict(ODD)
    assert raised.value.finding.node == "/up/Concat"
    assert model.predict({"image": noise(1, 3, 12, 8)})["logits"].shape == (1, 8)


# Each takes any float tensor, and the shape of none is known before the run.
FAULTS = {
    "node-failed": lambda x, y: helper.make_node("Reshape", [x, "seven"], [y]),
    "node-refused": lambda x, y: helper.make_node("Relu", [x], [y], surprise=1),
    "unknown-operator": lambda x, y: helper.make_node("Mystery", [x], [y], domain="vendor"),
    "dangling-input": lambda x, y: helper.make_node("Add", [x, f"gone before {y}"], [y]),
}


@pytest.mark.parametrize("seed", range(24))
def test_exactly_what_does_not_depend_on_a_fault_is_traced(seed):
    randomness = random.Random(seed)
    proto = parse("g (float[n] t0) => (t20) {}", imports='"vendor": 1', seven=np.int64([7]))
    faults = {at: randomness.choice(list(FAULTS)) for at in randomness.sample(range(1, 21), 2)}
    healthy = {"t0": np.float32([1, 2, 3])}
    for at in range(1, 21):
        a, b, out = f"t{randomness.randrange(at)}", f"t{randomness.randrange(at)}", f"t{at}"
        node = (
            FAULTS[faults[at]](a, out) if at in faults else helper.make_node("Add", [a, b], [out])
        )
        node.name = f"n{at}"
        proto.graph.node.append(node)
        if at not in faults and {a, b} <= healthy.keys():
            healthy[out] = healthy[a] + healthy[b]
    trace = ls.load(proto).trace(healthy["t0"])
    assert {name: t.values for name, t in trace.items()} == {
        k: v.tolist() for k, v in healthy.items()
    }
    assert (trace.failure.node, trace.failure.code) == (f"n{min(faults)}", faults[min(faults)])


def test_a_load_fault_that_names_no_node_is_found_by_search():
    proto = parse(
        """g (float[2] x) => (z) {
            a = Neg(x)  b = Abs(a)  ["broken"] y = Add(b, w)  z = Neg(y)  aside = Relu(x) }""",
        w=np.float32([1, 2]),
    )
    proto.graph.initializer[0].raw_data = b"short"
    trace = ls.load(proto).trace([1, 2])
    assert "broken" not in trace.failure.runtime_message
    assert trace.failure.node == "broken"
    assert list(trace) == ["x", "a", "b", "aside"]


def test_one_finding_covers_all_nodes_of_an_unknown_operator():
    text = "g (float[2] x) => (c) { a = v.Odd(x)  b = v.Odd(x)  c = Add(a, b) }"
    [finding] = load(text, imports='"v": 1').trace().findings
    assert "2 such nodes" in finding.message


@pytest.mark.parametrize("fault", ["Relu<surprise=1>(before)", "Reshape(before, seven)"])
def test_a_fault_in_a_branch_spares_the_rest_of_it(fault):
    model = load(
        f"""g (bool c, float[n] x) => (after, lost) {{
            good, bad = If(c) <
                then_branch = t () => (float[n] fine, float[m] broken) {{
                    before = Neg(x)  ["culprit"] broken = {fault}  fine = Abs(before) }},
                else_branch = e () => (float[n] p, float[m] q) {{ p = Neg(x)  q = Neg(x) }}>
            after = Neg(good)
            lost = Neg(bad)
        }}""",
        seven=np.int64([7]),
    )
    trace = model.trace({"c": True, "x": [1, 2]})
    assert trace.failure.node == "culprit"
    assert "float32 2" in trace.failure.message
    assert list(trace) == ["c", "x", "before", "fine", "good", "after"]
    assert trace["after"].values == [-1, -2]


LOOP = """g (int64 count, float start) => (end, aside) {
    end = Loop(count, , start) <body = b (int64 i, bool go, float x) => (bool on, float y) {
        on = Identity(go)  twice = Add(x, x)  ["culprit"] item = %s  y = Add(twice, item) }>
    aside = Neg(start)
}"""


def test_a_run_fault_in_a_loop_keeps_the_iterations_before_it():
    trace = load(LOOP % "Gather(table, i)", table=np.float32([1, 1, 1])).trace(
        {"count": 9, "start": 1}
    )
    assert trace.failure.node == "culprit"
    assert "in iteration 3" in trace.failure.message
    assert [step.values for step in trace["twice"].iterations] == [2, 6, 14, 30]
    assert ("end" in trace, trace["aside"].values) == (False, -1)


def test_a_load_fault_in_a_loop_shows_the_first_iteration_only():
    trace = load(LOOP % "Relu<surprise=1>(twice)").trace({"count": 9, "start": 1})
    assert trace.failure.node == "culprit"
    assert [step.values for step in trace["twice"].iterations] == [2]
    assert "end" not in trace


def test_a_fault_that_feeds_nothing_still_ends_its_loop():
    model = load(
        """g (int64 count, float start) => (end) {
            end = Loop(count, , start) <body = b (int64 i, bool go, float x) => (bool on, float y) {
                on = Identity(go)  unused = Gather(table, i)  y = Neg(x) }> }""",
        table=np.float32([1, 1, 1]),
    )
    failure = model.trace({"count": 2**62, "start": 1}).failure
    assert "in iteration 3, gets float32 3 and int64 scalar = 3" in failure.message


@pytest.mark.parametrize("opset", [13, 18])
def test_a_fault_in_a_loop_that_carries_a_sequence(opset):
    model = load(
        """g (int64 count, float[2] x) => (list) {
            none = SequenceEmpty()
            list = Loop(count, , none) <body = b (int64 i, bool go, seq(float) old)
                                                 => (bool on, seq(float) new) {
                on = Identity(go)  item = Gather(x, i)  new = SequenceInsert(old, item) }>
            aside = Neg(x) }""",
        opset=opset,
    )
    trace = model.trace({"count": 5, "x": [1, 2]})
    assert [finding.node for finding in trace.findings] == ["Gather_3"]
    assert (trace["old"].shape, trace["aside"].values) == ((2,), [-1, -2])


@pytest.mark.parametrize(
    "head",
    [
        "Loop(three, , x, x) <body = b (int64 i, bool go, float a, float c) => (bool go, ",
        "Scan(x, x, rows) <num_scan_inputs=1, body = b (float a, float c, float row) => (",
    ],
)
def test_a_loop_runs_on_for_the_state_that_a_load_fault_does_not_touch(head):
    model = load(
        f"""g (float x) => (after) {{
            good, bad, stacked = {head} float a2, float c2, float each) {{
                a2 = Add(a, a)  ["culprit"] c2 = Relu<surprise=1>(a2)  each = Neg(c) }}>
            after = Neg(good) }}""",
        three=np.int64(3),
        rows=np.float32([0, 0, 0]),
    )
    trace = model.trace(1.0)
    assert [finding.node for finding in trace.findings] == ["culprit"]
    assert ([step.values for step in trace["a2"].iterations], trace["after"].values) == (
        [2, 4, 8],
        -8,
    )
    assert ("bad" in trace, "stacked" in trace) == (False, False)


def test_a_fault_in_the_branch_not_taken_costs_nothing():
    model = load(
        """g (bool c, float[1] x) => (after) {
            y = If(c) <then_branch = t () => (float[1] a) { a = Neg(x) },
                       else_branch = e () => (float[1] b) { ["culprit"] b = Relu<surprise=1>(x) }>
            after = Abs(y) }"""
    )
    spared, hit = (model.trace({"c": truth, "x": [2]}) for truth in (True, False))
    assert (spared.failure.node, spared["after"].values) == ("culprit", [2])
    assert (hit.failure.node, list(hit)) == ("culprit", ["c", "x"])


def test_a_fault_in_a_function_names_the_call_it_is_in():
    model = load(
        """g (float[n] x, float[m] y) => (b) { ["good"] a = f.Sum(x, x)  ["bad"] b = f.Sum(a, y) }
        <domain: "f", opset_import: ["": 18]>
        Sum (p, q) => (r) { s = Neg(p) ["add"] r = Add(s, q) }""",
        imports='"f": 1',
    )
    trace = model.trace({"x": [1, 2], "y": [1, 2, 3]})
    assert (trace.failure.node, trace.failure.node_id) == ("add", "bad/add")
    assert trace["bad/s"].shape == (2,)


@pytest.mark.parametrize(
    ("nodes", "code", "node", "traced"),
    [
        ('a = Neg(x) ["p"] b = Add(a, y) ["q"] y = Neg(b)', "cycle", "p", ["x", "a"]),
        ("a = Neg(x)", "dangling-output", None, ["x", "a"]),
        ('y = Neg(x) ["again"] y = Abs(y)', "duplicate-tensor-name", "again", ["x", "y#2", "y"]),
    ],
)
def test_broken_structure(nodes, code, node, traced):
    model = load(f"g (float[2] x) => (float[2] y) {{ {nodes} }}")
    trace = model.trace()
    assert (trace.failure.code, trace.failure.node, list(trace)) == (code, node, traced)
    with pytest.raises(ls.ModelError) as raised:
        model.predict()
    assert raised.value.finding.code == code


def test_repeated_node_names_trace_but_are_reported():
    model = load('g (float[2] x) => (y) { ["n"] a = Neg(x)  ["n"] y = Neg(a) }')
    trace = model.trace([1, 2])
    assert (trace.failure, trace["y"].values) == (None, [1, 2])
    assert [finding.code for finding in trace.findings] == ["duplicate-node-name"]
    with pytest.raises(ls.ModelError, match="name of an earlier node"):
        model.predict()


def test_faults_of_the_whole_model_blame_no_node():
    failure = load("g (float[2] x) => (y) { y = Neg(x) }", ir=onnx.IR_VERSION + 50).trace().failure
    assert (failure.code, failure.node) == ("model-refused", None)
    assert "IR version" in failure.message
    proto = small_cnn()
    del proto.opset_import[:]
    assert ls.load(proto).trace().failure.code == "no-opset"


def test_a_failure_on_made_up_values_says_so():
    trace = load("g (float[n] x) => (y) { y = Reshape(x, to) }", to=np.int64([7])).trace()
    assert "made-up values of `x`" in trace.failure.fix
    assert "int64 1 = [7]" in trace.failure.message


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            "Non-zero status code. Name:'a' Status Message: ops.h:59 Compute Sizes differ",
            "Sizes differ",
        ),
        ("f.h:5 void ns::F(int, long) a == b was false. Too large. 3 by 4", "Too large. 3 by 4"),
        (
            "[ONNXRuntimeError] : 1 : FAIL : Load model from m.onnx failed:Fatal error: no op",
            "no op",
        ),
        ("Node (n) Op (Concat) [ShapeInferenceError] Can't merge.", "Can't merge"),
        ("Plain words", "Plain words"),
    ],
)
def test_the_cause_is_freed_of_the_runtimes_noise(message, cause):
    assert cause_in(message) == cause
