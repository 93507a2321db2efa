import numpy as np
import pytest
from builders import load, noise

import layerscope as ls

PAIR = "g (float[n,2] a, float[n,3] b) => (y, z) { y = Neg(a)  z = Neg(b) }"
A, B = noise(4, 2), noise(4, 3)


def single(kind):
    return load(f"g ({kind} x) => (y) {{ y = Identity(x) }}")


def test_every_way_to_give_an_array(tmp_path):
    torch = pytest.importorskip("torch")

    np.save(tmp_path / "a.npy", A)
    np.savez(tmp_path / "named.npz", x=A)
    np.savez(tmp_path / "unnamed.npz", A)
    ways = [
        A,
        A.tolist(),
        np.asfortranarray(A),
        A.astype(">f4"),
        torch.tensor(A, requires_grad=True),
    ]
    ways += [tmp_path / "a.npy", str(tmp_path / "named.npz"), tmp_path / "unnamed.npz"]
    model = single("float[n,2]")
    for way in ways:
        for given in (way, {"x": way}):
            np.testing.assert_array_equal(model.predict(given)["y"], A)
            np.testing.assert_array_equal(model.trace(given)["y"].numpy(), A)
    assert single("bfloat16[2]").trace(torch.tensor([1, 2.5]).bfloat16())["y"].max == 2.5


def test_an_npz_feeds_several_inputs(tmp_path):
    np.savez(tmp_path / "both.npz", b=B, a=A)
    out = load(PAIR).predict(tmp_path / "both.npz")
    np.testing.assert_array_equal(np.hstack([out["y"], out["z"]]), -np.hstack([A, B]))


def test_a_bare_input_goes_to_the_only_one_that_can_take_it(photo_path):
    assert load(PAIR).trace(B).inputs["b"].origin == "given"
    text = "g (int64[1,2] size, float[1,3,h,w] x, int64[1,64,64] mask) => (y) { y = Neg(x) }"
    assert load(text).trace(photo_path).inputs["x"].origin == "picture"
    with pytest.raises(ls.UsageError, match=r"Say which input.*`a`: float32 n×2"):
        load(PAIR).trace(noise(5))


def test_a_trace_makes_up_what_is_left_out_but_a_prediction_does_not():
    trace = load(PAIR).trace({"a": A})
    assert trace["z"].shape == (4, 3)
    assert "b: made-up float32 4×3" in repr(trace)
    with pytest.raises(ls.UsageError, match="also takes `b`"):
        load(PAIR).predict({"a": A})


def test_made_up_values_are_seeded_labelled_and_plausible():
    model = load(
        """g (int64[batch,sequence] ids, int64[batch,sequence] attention_mask,
              float[n,3,h,w] pixels)
           => (rows) { rows = Gather(table, ids) }""",
        table=noise(5, 2),
    )
    first, second = model.trace(), model.trace()
    assert first.failure is None
    assert (first["ids"].min, first["ids"].max, first["attention_mask"].min) == (0, 4, 1)
    assert first["pixels"].shape == (1, 3, 224, 224)
    np.testing.assert_array_equal(first["pixels"].numpy(), second["pixels"].numpy())
    assert "made-up" in repr(model.predict())


@pytest.mark.parametrize(
    ("given", "code", "got", "fix"),
    [
        (noise(1, 8, 8, 3), "input-layout", "float32 1×8×8×3", "transpose(0, 3, 1, 2)"),
        (noise(3, 8, 8), "input-rank", "float32 3×8×8", "array[None]"),
        (noise(192), "input-rank", "float32 192", "rank 4"),
        (noise(1, 3, 9, 8), "input-size", "float32 1×3×9×8", "that size"),
        (np.zeros((1, 3, 8, 8)), "input-dtype", "float64 1×3×8×8", 'astype("float32")'),
        (np.zeros((30, 40, 3), np.uint8), "input-layout", "uint8 30×40×3", "ls.image"),
    ],
)
def test_an_array_is_never_made_to_fit(given, code, got, fix):
    model = single("float[1,3,8,8]")
    trace = model.trace(given)
    assert trace.failure.message == f"Input `x` takes float32 1×3×8×8, but got {got}."
    assert (trace.failure.code, fix in trace.failure.fix, "y" in trace) == (code, True, False)
    with pytest.raises(ls.ModelError) as raised:
        model.predict(given)
    assert raised.value.finding == trace.failure


def test_a_mismatch_spares_what_the_other_inputs_feed():
    assert list(load(PAIR).trace({"a": B, "b": B})) == ["a", "b", "z"]


def test_python_numbers_take_the_inputs_dtype_only_without_loss():
    assert single("int32[2]").predict([1, 2])["y"].dtype == np.int32
    assert single("int64[2]").trace([1, 2.5]).failure.code == "input-dtype"
    assert single("uint8[1]").trace([300]).failure.code == "input-dtype"
    assert single("string").predict("words, not a path")["y"].item() == "words, not a path"


def test_misuse_is_explained(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    cases = {
        "no input `c`.*`a`": {"c": A},
        "no file": {"a": tmp_path / "absent.npy"},
        "as NumPy arrays": {"a": tmp_path / "pickled.npy"},
        "cannot use this object": {"a": object()},
        "unequal lengths": {"a": [[1], [1, 2]]},
    }
    for words, given in cases.items():
        with pytest.raises(ls.UsageError, match=words):
            load(PAIR).trace(given)
    with pytest.raises(ls.UsageError, match="makes up at most"):
        single("float[100000,100000]").trace()
