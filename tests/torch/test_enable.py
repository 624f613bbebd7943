"""Programs that name no backend: Hugging Face's Trainer, and AOTInductor."""

import json
import subprocess
from pathlib import Path

import normrun.torch
import pytest
import torch
import transformers
from support import DEVICE, draw, run_script, shuffled
from torch import nn

ROOT = Path(__file__).parents[2]
BUILD = Path(normrun._core.__file__).parents[2]


class Residual(nn.Module):
    """Its first region has one result, and its second has two."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(16, 16, bias=False) for _ in range(3))
        self.norm = nn.LayerNorm(16)

    def forward(self, x):
        x = x + self.first(self.norm(x))
        return self.second(self.norm(x)) @ self.third(x).T


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The arguments that run it at another number of rows than it was exported for, and the result's sum of squares."""
    model = shuffled(Residual()).eval()
    file = str(tmp_path_factory.mktemp("package") / "model.pt2")
    with torch.no_grad(), normrun.torch.enable():
        program = torch.export.export(model, (draw(5, 16),), dynamic_shapes=[{0: torch.export.Dim("rows")}])
        torch._inductor.aoti_compile_and_package(program, package_path=file)
        y = model(torch.arange(9 * 16, device=DEVICE).sin().view(9, 16))
    return [file, DEVICE, "9", "16"], pytest.approx(y.square().sum().item(), rel=1e-4)


def test_a_package_runs_in_a_new_process(package):
    arguments, squares = package
    assert json.loads(run_script("run_package.py", *arguments)) == {"squares": squares, "regions": 2}


def test_a_package_runs_without_python(package, tmp_path):
    (arguments, squares), libtorch = package, Path(torch.__file__).parent
    folders = libtorch / "lib", next(BUILD.rglob("libnormrun.so")).parent
    command = ["c++", "-std=c++20", ROOT / "examples/aot_inductor.cpp", "-o", tmp_path / "program"]
    command += [f"-I{ROOT}/runtime/include", f"-I{libtorch}/include", "-Wl,--no-as-needed"]
    command += [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    command += ["-lnormrun", "-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run(command, check=True)
    assert float(subprocess.check_output([tmp_path / "program", *arguments])) == squares


def test_hugging_faces_trainer(tmp_path):
    def losses(**keys):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, use_cache=False, **sizes))
        texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (16, 6))]
        settings = {"max_steps": 2, "logging_steps": 1, "learning_rate": 0.01, "save_strategy": "no", "tf32": False}
        arguments = transformers.TrainingArguments(tmp_path, use_cpu=DEVICE == "cpu", **settings, **keys)
        (trainer := transformers.Trainer(model, arguments, train_dataset=texts)).train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], trainer

    with normrun.torch.enable():
        got, trainer = losses(torch_compile=True)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            trainer.train()
    assert any(event.name == "normrun::region" for event in profile.events())
    assert got == pytest.approx(losses()[0], rel=1e-3)
