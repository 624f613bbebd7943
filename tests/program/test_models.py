"""graphs/models on tiny random checkpoints, against NumPy. tests/torch compares them with transformers."""

import json
import math
import os
import re
import subprocess

import jsonschema
import numpy as np
import pytest
from conftest import ROOT, build_program
from safetensors.numpy import save_file

MODELS = ROOT / "graphs/models"
DEVICE = f"--device={os.environ.get('NORMRUN_MODELS_DEVICE', 'cpu')}"
PROMPT = [3, 1, 4]


def draw_checkpoint(normrun, graph, *sizes):
    """Random values for the graph's weights."""
    random = np.random.default_rng(0)
    tensors = normrun.json("check", MODELS / graph, *sizes)["tensors"]
    shapes = {
        name: one["shape"]
        for name, one in tensors.items()
        if one["role"] == "input" and name.endswith(("weight", "bias"))
    }
    return {
        name: random.normal(size=shape).astype(np.float32) / shape[-1] ** (len(shape) // 2 / 4)
        for name, shape in shapes.items()
    }


def attend(q, k, v, is_visible):
    """Takes [tokens, heads, head size]."""
    scores = np.where(is_visible, np.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1]), -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("hij,jhd->ihd", shares / shares.sum(-1, keepdims=True), v).reshape(len(q), -1)


def llama_logits(weights, tokens, layers=30, head_size=64):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name + ".weight"]

    def rotate(x):
        u, v = np.split(x, 2, -1)
        angle = np.arange(len(x))[:, None, None] / 1e5 ** (np.arange(0, head_size, 2) / head_size)
        return np.concatenate([u * np.cos(angle) - v * np.sin(angle), v * np.cos(angle) + u * np.sin(angle)], -1)

    x = weights["model.embed_tokens.weight"][tokens].astype(np.float64)
    for layer in (f"model.layers.{i}." for i in range(layers)):
        own = {name.split(".")[-2]: weight.T for name, weight in weights.items() if name.startswith(layer)}
        n = norm(x, layer + "input_layernorm")
        q, k, v = ((n @ own[f"{name}_proj"]).reshape(len(x), -1, head_size) for name in "qkv")
        k, v = (one.repeat(q.shape[1] // one.shape[1], 1) for one in (k, v))
        x = x + attend(rotate(q), rotate(k), v, np.tri(len(x), dtype=bool)) @ own["o_proj"]
        n = norm(x, layer + "post_attention_layernorm")
        gate = n @ own["gate_proj"]
        x = x + (gate / (1 + np.exp(-gate)) * (n @ own["up_proj"])) @ own["down_proj"]
    return norm(x, "model.norm") @ weights["model.embed_tokens.weight"].T


def greedy_tokens(weights, count, **sizes):
    tokens = list(PROMPT)
    for _ in range(count):
        tokens.append(int(llama_logits(weights, tokens, **sizes)[-1].argmax()))
    return tokens[len(PROMPT) :]


@pytest.fixture
def llama(normrun, tmp_path):
    """The weights of a Llama in two shards, and the words that run a graph on them."""
    sizes = {"hidden": 40, "intermediate": 50, "vocabulary": 60, "kv_heads": 2, "group": 4, "head_size": 8}
    weights = draw_checkpoint(normrun, "llama.json", "--define=layers=2", *(f"--dim={k}={v}" for k, v in sizes.items()))
    shard_of = {name: f"part{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        save_file({name: weights[name] for name in weights if shard_of[name] == shard}, tmp_path / shard)
    index = normrun.write("model.safetensors.index.json", {"weight_map": shard_of})
    return weights, [DEVICE, f"--input={index}", "--define=layers=2", "--dim=head_size=8", "--dim=capacity=12"]


def test_the_models_fit_the_schema():
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "graphs/schema.json").read_text()))
    for file in MODELS.glob("*.json"):
        validator.validate(json.loads(re.sub(r"(?m)^ *//.*", "", file.read_text())))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_llama_gives_the_logits_of_a_whole_prompt(normrun, llama, tmp_path, dtype, tolerance):
    weights, words = llama
    checks = "--check-finite", "--paranoid", "--output=out.npz"
    normrun("run", MODELS / "llama.json", *words, f"--define=dtype={dtype}", "--set=input_ids=3,1,4,1,5", *checks)
    got = np.load(tmp_path / "out.npz")["logits"]
    want = llama_logits(weights, [3, 1, 4, 1, 5], 2, 8)
    np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())


def test_greedy_decoding_ends_where_the_cache_is_full(normrun, llama):
    weights, words = llama
    report = normrun.json("run", MODELS / "generate.json", *words, "--set=prompt=3,1,4", "--steps=14", "--watch=token")
    assert report["watched"]["token"] == PROMPT[1:] + greedy_tokens(weights, 10, layers=2, head_size=8) + [-1, -1]


def test_sampled_tokens_follow_the_softmax(normrun, llama, tmp_path):
    """Each step starts over at position 0, with the next random numbers."""
    weights, words = llama
    graph = json.loads(re.sub(r"(?m)^ *//.*", "", (MODELS / "generate.json").read_text()))
    graph["graphs"]["llama"] = str(MODELS / "llama.json")
    del graph["outputs"]["next_position"]
    sample = "--set=prompt=3", "--set=temperature=2", "--steps=2000", "--threads=1", "--watch=token"
    tokens = normrun.json("run", normrun.write("g.json", graph), *words, *sample)["watched"]["token"]
    shares = np.exp(llama_logits(weights, [3], 2, 8)[0] / 2)
    expected = 2000 * shares / shares.sum()
    assert (np.abs(np.bincount(np.int64(tokens), minlength=60) - expected) < 5 * np.sqrt(expected) + 2).all()


def test_the_cpp_example_generates_tokens(normrun, tmp_path):
    weights = draw_checkpoint(normrun, "llama.json", "--dim=hidden=16", "--dim=intermediate=8", "--dim=vocabulary=30")
    save_file(weights, tmp_path / "model.safetensors")
    program = build_program(ROOT / "examples/generate.cpp", tmp_path)
    words = [program, MODELS / "generate.json", tmp_path / "model.safetensors", "4", *map(str, PROMPT)]
    assert list(map(int, subprocess.check_output(words, env=normrun.environment).split())) == greedy_tokens(weights, 4)


def bert_states(weights, tokens, heads):
    def dense(x, name):
        return x @ weights[name + ".weight"].T + weights[name + ".bias"]

    def norm(x, name):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * weights[name + ".weight"] + weights[
            name + ".bias"
        ]

    words, places, kinds = (
        weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    x = norm(words[tokens].astype(np.float64) + places[: len(tokens)] + kinds[0], "embeddings.LayerNorm")
    for layer in "encoder.layer.0.", "encoder.layer.1.":
        q, k, v = (
            dense(x, f"{layer}attention.self.{name}").reshape(len(x), heads, -1) for name in ("query", "key", "value")
        )
        x = norm(
            x + dense(attend(q, k, v, True), layer + "attention.output.dense"), layer + "attention.output.LayerNorm"
        )
        up = dense(x, layer + "intermediate.dense")
        x = norm(
            x + dense(up * (1 + np.vectorize(math.erf)(up / 2**0.5)) / 2, layer + "output.dense"),
            layer + "output.LayerNorm",
        )
    return x


def test_one_plan_of_bert_serves_every_length_and_ignores_padding(normrun, tmp_path):
    sizes = [
        "--define=layers=2",
        *(f"--dim={size}" for size in ("hidden=24", "heads=3", "intermediate=20", "vocabulary=50", "longest=40")),
    ]
    weights = draw_checkpoint(normrun, "bert.json", *sizes)
    save_file(weights, tmp_path / "model.safetensors")
    normrun(
        "compile", MODELS / "bert.json", DEVICE, *sizes, "--dim=batch=1..4", "--dim=length=1..40", "--output=bert.plan"
    )
    for lengths in [1], [40, 7, 33]:
        ids = np.random.default_rng(1).integers(50, size=(len(lengths), max(lengths)))
        np.savez(tmp_path / "text.npz", input_ids=ids, attention_mask=np.arange(max(lengths)) < np.c_[lengths])
        normrun("run", "bert.plan", DEVICE, "--input=model.safetensors", "--input=text.npz", "--output=out.npz")
        got = np.load(tmp_path / "out.npz")
        for row, length in enumerate(lengths):
            want = bert_states(weights, ids[row, :length], 3)
            np.testing.assert_allclose(got["last_hidden_state"][row, :length], want, atol=2e-4)
            np.testing.assert_allclose(got["embedding"][row], want.sum(0) / np.linalg.norm(want.sum(0)), atol=1e-4)
