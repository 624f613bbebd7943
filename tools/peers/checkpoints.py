"""graphs/models on the CPU, beside transformers and ONNX Runtime: `PYTHONPATH=tools python -m peers.checkpoints`.

It downloads SmolLM2-135M-Instruct and all-MiniLM-L6-v2. All sides use OpenMP's default number of threads.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import normrun
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODELS = Path(__file__).parents[2] / "graphs/models"
LLAMA, BERT = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
NEW_TOKENS = 64
Action = Callable[[], object]


def report(title: str, sides: dict[str, Action], rounds: int, repeats: int, count: int = 1) -> None:
    """The sides take turns, since the machine's speed drifts. An action does `count` of what is timed."""
    samples: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, action in sides.items():
            time.sleep(0.2)  # The threads of the side before spin for a while.
            for _ in range(repeats):
                start = time.perf_counter()
                action()
                samples[name].append((time.perf_counter() - start) * 1e3 / count)
    print(f"{title}:", "; ".join(f"{name} {statistics.median(times):.2f} ms" for name, times in samples.items()))


def decoder(dtype: str) -> Action:
    graph = normrun.Graph.load(MODELS / "generate.json")
    graph.define("dtype", dtype)
    plan, element = normrun.compile(graph, device="cpu"), getattr(torch, dtype)
    inputs: dict[str, Any] = {
        name: weight.to(element) for name, weight in load_file(hf_hub_download(LLAMA, "model.safetensors")).items()
    }
    inputs |= {
        name: torch.zeros(512, 3, 64, dtype=element) for name in plan.inputs if name.endswith(("keys", "values"))
    }
    inputs |= {
        name: torch.ones(1, dtype=torch.int64) for name in ("prompt", "seed", "offset", "position", "last_token")
    }
    inputs |= {"temperature": 0.0, "answer": torch.zeros(512, dtype=torch.int64)}

    def decode() -> None:
        inputs["position"].zero_()
        for _ in range(NEW_TOKENS):
            plan(inputs)

    return decode


def time_decoding() -> None:
    sides = {f"normrun in {dtype}": decoder(dtype) for dtype in ("bfloat16", "float32")}
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    for dtype in "bfloat16", "float32":
        model = transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=getattr(torch, dtype))
        sides[f"transformers in {dtype}"] = partial(model.generate, torch.tensor([[1]]), do_sample=False, **lengths)
    report("a token of SmolLM2-135M", sides, 5, 1, NEW_TOKENS)


def time_encoding() -> None:
    plan = normrun.compile(MODELS / "bert.json", device="cpu", dims={"batch": (1, 32), "length": (1, 512)})
    weights = load_file(hf_hub_download(BERT, "model.safetensors"))
    weights = {name: weight for name, weight in weights.items() if name in plan.inputs}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)
    for shape in (1, 16), (1, 48), (1, 128), (1, 512), (8, 128), (32, 32):
        ids = torch.randint(30_000, shape)
        text = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
        sides: dict[str, Action] = {
            "normrun": partial(plan, weights | text),
            "ONNX Runtime": partial(session.run, None, {name: tensor.numpy() for name, tensor in text.items()}),
        }
        report(f"MiniLM on {shape[0]} x {shape[1]} tokens", sides, 5, 8)


if __name__ == "__main__":
    time_decoding()
    time_encoding()
