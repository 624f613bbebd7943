"""graphs/models against transformers. With NORMRUN_DOWNLOAD=1, also on checkpoints from the Hugging Face hub."""

import os
import re
import subprocess
import sys
from pathlib import Path

import normrun
import normrun.torch
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from support import DEVICE
from torch.testing import assert_close

ROOT = Path(__file__).parents[2]
BUILD = Path(normrun.__file__).parents[2]
MODELS = ROOT / "graphs/models"
downloads = pytest.mark.skipif(not os.environ.get("NORMRUN_DOWNLOAD"), reason="NORMRUN_DOWNLOAD is not set")


def load(name, **defines):
    graph = normrun.Graph.load(MODELS / name)
    for define, value in defines.items():
        graph.define(define, value)
    return graph


def call(plan, *tensors):
    return plan({name: tensor.to(DEVICE) for some in tensors for name, tensor in some.items() if name in plan.inputs})


def test_a_llama_3_with_a_head_of_its_own():
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    sizes = {"hidden_size": 48, "intermediate_size": 40, "vocab_size": 50, "num_hidden_layers": 2, "head_dim": 16}
    config = transformers.LlamaConfig(
        **sizes,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        rope_parameters=rope | {"original_max_position_embeddings": 32},
    )
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (20,))
    defines = {"layers": 2, "head": "lm_head", "epsilon": 1e-6, "rope_theta": 500, "rope_factor": 8, "rope_context": 32}
    plan = normrun.compile(load("llama.json", **defines))
    caches = {name: torch.zeros(24, 2, 16, device=DEVICE) for name in plan.inputs if name.endswith(("keys", "values"))}
    parts = [{"input_ids": ids[part], "positions": part} for part in torch.arange(20).split([15, 1, 4])]
    got = torch.cat([call(plan, model.state_dict(), caches, part)["logits"] for part in parts])
    assert_close(got.cpu(), model(ids[None]).logits[0], rtol=1e-4, atol=1e-4)


def test_a_bert_below_a_head_is_differentiable():
    sizes = {"hidden_size": 24, "intermediate_size": 20, "vocab_size": 50, "num_hidden_layers": 2}
    model = transformers.BertForMaskedLM(transformers.BertConfig(**sizes, num_attention_heads=12)).eval().to(DEVICE)
    ids = torch.randint(50, (2, 9), device=DEVICE)
    text = {"input_ids": ids, "attention_mask": torch.ones_like(ids).tril(5), "token_type_ids": ids % 2}
    function = normrun.torch.Function(load("bert.json", layers=2, root="bert."), dims={"hidden": 24})
    weights = {name: weight for name, weight in model.named_parameters() if name.startswith("bert.")}
    sides = function(**weights, **text)["last_hidden_state"], model.bert(**text).last_hidden_state
    assert_close(*sides, rtol=1e-4, atol=1e-4)
    seed = torch.randn_like(sides[0])
    assert_close(*(torch.autograd.grad(side, list(weights.values()), seed) for side in sides), rtol=1e-3, atol=1e-3)


@downloads
def test_smollm2_gives_transformers_greedy_tokens(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A norm layer is useful because").input_ids
    want = model.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False, eos_token_id=-1)[
        0, len(prompt) :
    ].tolist()
    graph, weights = MODELS / "generate.json", hf_hub_download(name, "model.safetensors")

    words = f"--input={weights}", f"--set=prompt={prompt}", f"--steps={len(prompt) + 63}", "--checkpoint=s.safetensors"
    subprocess.run([BUILD / "normrun", "run", graph, *words], cwd=tmp_path, check=True)
    assert load_file(tmp_path / "s.safetensors")["answer"][:64].tolist() == want

    flags = "-std=c++20", f"-I{ROOT}/runtime/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lnormrun"
    subprocess.run(["c++", ROOT / "examples/generate.cpp", "-o", tmp_path / "generate", *flags], check=True)
    printed = subprocess.check_output([tmp_path / "generate", graph, weights, "64", *map(str, prompt)])
    assert list(map(int, printed.split())) == want


@downloads
def test_minilm_matches_at_any_length_from_one_plan():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, weights = transformers.AutoModel.from_pretrained(name), load_file(hf_hub_download(name, "model.safetensors"))
    plan = normrun.compile(MODELS / "bert.json", dims={"batch": (1, 4), "length": (1, 512)})
    tokenizer, readme = transformers.AutoTokenizer.from_pretrained(name), (ROOT / "README.md").read_text()
    for length in 2, 7, 33, 100, 257, 512:
        text = tokenizer([readme, "Short."], padding=True, truncation=True, max_length=length, return_tensors="pt")
        # Padding's states mean nothing, and transformers' own are over 1e-4 from those in float64.
        got, is_token = call(plan, weights, text)["last_hidden_state"].cpu(), text.attention_mask.bool()
        assert_close(got[is_token], model(**text).last_hidden_state[is_token], rtol=0, atol=1e-4)


@downloads
def test_the_docs_lead_from_a_checkpoint_to_text(tmp_path):
    blocks = re.findall("```(?:python|sh)\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    (tmp_path / "graphs").symlink_to(ROOT / "graphs")
    commands = (
        [sys.executable, "-c", blocks[0]],
        [BUILD / "normrun", *blocks[1].split()[1:]],
        [sys.executable, "-c", blocks[2]],
    )
    assert b"Paris" in [subprocess.check_output(command, cwd=tmp_path) for command in commands][-1]
