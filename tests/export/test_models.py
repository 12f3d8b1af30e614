"""Files of `torch.export`, as C libraries."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim

from export.harness import BAD_INDEX, BAD_SIZE, OK, Library, export, run


def saved(folder, model, *inputs, **options):
    torch.export.save(torch.export.export(model.eval(), inputs, **options), folder / "net.pt2")
    return str(folder / "net.pt2")


@torch.no_grad()
def assert_agrees(library, model, *calls):
    outcomes = library(*([x.numpy() for x in call] for call in calls))
    for call, outcome in zip(calls, outcomes, strict=True):
        assert outcome.status == OK, outcome.message
        want = torch.utils._pytree.tree_leaves(model(*call))
        got = [torch.tensor(x) for x in (*outcome.results, *outcome.arrays)]
        torch.testing.assert_close(got, [*want, *call], atol=1e-5, rtol=1e-4)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(40, 32)
        self.layers = nn.ModuleList(nn.Linear(32, 96) for _ in range(2))
        self.norm = nn.LayerNorm(32)

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        for layer in self.layers:
            q, k, v = layer(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
            y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = self.norm(x + y.transpose(1, 2).flatten(2))
        return {"states": x, "first": x[:, 0] / ids.shape[1]}


def test_an_encoder_takes_the_lengths_that_it_was_exported_for(tmp_path):
    model, ids = Encoder(), lambda n: torch.randint(50, (2, n))
    file = saved(tmp_path, model, ids(20), dynamic_shapes=[{1: Dim("length", max=40)}])
    library = Library(file, "i64[2,n]", tmp_path)
    assert_agrees(library, model, *([ids(n)] for n in (1, 2, 5, 20, 40)))
    failed = library([ids(41).numpy()], [ids(0).numpy()], [ids(9).numpy() + 50])
    assert [outcome.status for outcome in failed] == [BAD_SIZE, BAD_SIZE, BAD_INDEX]
    needed = run("ldd", library.files[2]).decode()
    assert "torch" not in needed and "python" not in needed


def test_a_convolutional_net_builds_from_its_source_and_weights(tmp_path):
    layers = nn.Conv2d(3, 80, 3, padding=1), nn.BatchNorm2d(80), nn.ReLU(), nn.Conv2d(80, 8, 1)
    model, x = nn.Sequential(*layers), torch.randn(1, 3, 9, 9)
    model(x)
    library = Library(saved(tmp_path, model, x), "f32[1,3,9,9]", tmp_path, sanitized=True)
    assert library.files[3].name == "net.weights"
    assert_agrees(library, model, [x])


@pytest.mark.parametrize("is_functional", [False, True])
def test_an_input_that_is_updated_is_written(tmp_path, is_functional):
    class Remembering(nn.Module):
        def forward(self, x, state):
            return state.add_(x) * 2, x.T

    inputs = torch.randn(3, 4), torch.randn(3, 4)
    program = torch.export.export(Remembering(), inputs)
    torch.export.save(
        program.run_decompositions() if is_functional else program, tmp_path / "a.pt2"
    )
    library = Library(str(tmp_path / "a.pt2"), "f32[3,4], f32[3,4]", tmp_path)
    assert_agrees(library, Remembering(), inputs)


def test_the_guards_of_the_models_own_code_hold(tmp_path):
    class Choosing(nn.Module):
        def forward(self, x, y):
            return x * 2 if x.shape[0] != 7 else x, y.sum()

    shapes = [{0: Dim.AUTO}, {0: Dim.AUTO}]
    file = saved(tmp_path, Choosing(), torch.ones(5), torch.ones(3), dynamic_shapes=shapes)
    library = Library(file, "f32[n], f32[m]", tmp_path)
    assert_agrees(library, Choosing(), [torch.ones(8), torch.ones(2)])
    assert library([torch.ones(7).numpy(), torch.ones(2).numpy()])[0].status == BAD_SIZE


class Unusual(nn.Module):
    def forward(self, x):
        return x.median() + torch.linalg.eigvalsh(x)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


@pytest.mark.parametrize(
    ("model", "words"),
    [(Unusual(), ["aten.median", "eigh", "test_models.py"]), (Counting(), ["updates b_calls"])],
)
def test_what_cannot_be_compiled_is_named_before_anything_is_written(tmp_path, model, words):
    done = export(saved(tmp_path, model, torch.eye(3)), "", tmp_path / "build")
    assert done.status and all(word in done.err for word in words), done.err
    assert not (tmp_path / "build").exists()


def test_another_file_is_refused(tmp_path):
    torch.save({"weight": torch.ones(3)}, tmp_path / "net.pt2")
    for name, cause in (("net.pt2", "cannot load"), ("absent.pt2", "No such file")):
        done = export(str(tmp_path / name), "", tmp_path)
        assert done.status and cause in done.err and "Traceback" not in done.err, done.err


@pytest.mark.parametrize(("command", "text"), [("show", "panel_product"), ("explain", "linear.py")])
@pytest.mark.one_in(2)
def test_show_and_explain_take_the_same_file(tmp_path, command, text):
    file = saved(tmp_path, nn.Sequential(nn.Linear(16, 128), nn.GELU()), torch.ones(20, 16))
    done = subprocess.run([sys.executable, "-m", "loopcast", command, file], capture_output=True)
    assert done.returncode == 0 and text in done.stdout.decode(), done.stderr
