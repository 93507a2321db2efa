"""Opening PyTorch modules."""

import subprocess
import sys
import threading
from collections import namedtuple

import numpy as np
import onnx
import pytest
import torch
from builders import plain_run
from numpy.testing import assert_allclose
from torch import nn
from torch_builders import Net, example, made

import layerscope as ls


def test_tensors_and_scopes_have_the_modules_names(tmp_path, capfd):
    module, x = made(Net), example(1, 3, 16, 16)
    model = ls.load(module, x)
    trace = model.trace()
    inner = module.blocks[0].conv(module.act(module.stem(x))).detach()
    assert_allclose(trace["blocks.0.conv"].numpy(), inner, atol=1e-5)
    assert trace["blocks.0.conv"].node.scope == ("blocks", "blocks.0", "conv")
    assert trace["blocks.0.norm"].min < 0 == trace["blocks.0.act"].min
    assert np.array_equal(trace["stem.weight"].numpy(), module.stem.weight.detach())
    onnx.checker.check_model(path := model.save(tmp_path / "net.onnx"), full_check=True)
    assert_allclose(plain_run(path, {"x": x.numpy()})["output"], module(x).detach(), atol=1e-5)
    assert capfd.readouterr() == ("", "")


def test_the_module_stays_as_it_was_and_the_model_does_not_follow_it():
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout()
            self.linear = nn.utils.weight_norm(nn.Linear(4, 4))
            self.register_buffer("calls", torch.zeros(()))
            self.lock, self.seen = threading.Lock(), []

        def forward(self, x):
            self.calls += 1
            self.seen.append(x.shape)
            return self.drop(self.linear(self.norm(x.mul_(2))))

    module, x = Restless(), example(3, 4)
    module.drop.eval()
    state = {name: value.clone() for name, value in module.state_dict().items()}
    generator = torch.get_rng_state()
    model = ls.load(module, x)
    assert ls.compare(model, model).close
    assert [inner.training for inner in module.modules()] == [True, True, False, True]
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    assert (module.seen, module.norm._forward_hooks) == ([], {})
    assert torch.equal(x, example(3, 4))
    assert torch.equal(generator, torch.get_rng_state())
    module.norm.weight.data.zero_()
    assert ls.compare(model, model).close


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("options", [{"bias": False}, {"bidirectional": True, "num_layers": 2}])
def test_recurrent_layers(kind, options):
    module, x = made(kind, 4, 5, **options), example(7, 2, 4)
    out = ls.load(module, x).predict()
    assert_allclose(out["output.0"], module(x)[0].detach(), atol=1e-5)


def test_arguments_and_outputs_of_any_form():
    Pair = namedtuple("Pair", "low high")

    class Many(nn.Module):
        def forward(self, a, state, unread, *, scale=1, flag=None):
            return {"same": a, "pair": Pair(a - state[0], a * scale + state[1]), "note": flag}

    a, state = example(2), (example(2) + 1, np.float32([5, 6]))
    model = ls.load(Many(), {"a": a, "state": state, "unread": a, "scale": 3})
    assert [port.name for port in model.inputs] == ["a", "state.0", "state.1"]
    out = model.predict()
    assert list(out) == ["same", "pair.low", "pair.high"]
    assert_allclose(out["pair.high"], a * 3 + torch.tensor([5, 6]))
    assert_allclose(model.predict((a * 0, state, a))["pair.high"], [5, 6])
    assert ls.compare(model, model).close


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_transformer_and_a_script_without_gradients(context):
    module, x = made(nn.TransformerEncoderLayer, 8, 2, 16, batch_first=True), example(1, 5, 8)
    script = torch.jit.trace(made(Net), example(1, 3, 16, 16))
    with context():
        assert ls.compare(module, module, x).close
        assert ls.compare(script, script, example(1, 3, 16, 16)).close


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def nested(inner):
    return nn.Sequential(nn.Linear(4, 4), inner, nn.Tanh())


def test_an_operator_that_only_the_newer_exporter_knows():
    module = nested(nn.Sequential(nn.ReLU(), Calling(lambda x: torch.fft.rfft(x).abs())))
    found = ls.compare(module, module, example(2, 4))
    assert found.close
    assert found["1.0"].close


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        (Calling(lambda x: torch.linalg.eigvalsh(x @ x.T)), "Calling `1.1` cannot be exported"),
        (nn.Linear(9, 9), "Linear `1.1` fails in torch itself: mat1 and mat2"),
    ],
)
def test_a_failed_export_names_the_submodule(inner, words, capfd):
    (finding,) = ls.check(nested(nn.Sequential(nn.ReLU(), inner)), example(2, 4))
    assert (finding.code, finding.node) == ("export-failed", "1.1")
    assert finding.message.startswith(words)
    assert capfd.readouterr() == ("", "")


def test_misuse(cnn_path):
    with pytest.raises(ls.UsageError, match="needs an example"):
        ls.load(nn.ReLU())
    with pytest.raises(ls.UsageError, match="does not fit `forward"):
        ls.load(nn.ReLU(), (example(1), example(1)))
    with pytest.raises(ls.UsageError, match="for a PyTorch module"):
        ls.load(cnn_path, example(1))


def test_torch_is_imported_only_for_a_module(cnn_path):
    code = "import sys, layerscope as ls; p = sys.argv[1]; ls.compare(p, p); ls.diff(p, p)"
    code += "; ls.load(p).cost(); ls.snapshot(p); print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, cnn_path]).strip() == b"set()"
