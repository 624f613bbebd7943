"""A token of graphs/models/generate.json on a GPU, beside transformers: `PYTHONPATH=tools python -m peers.decoding`.

Batch 1, bfloat16, random weights and a cache of 512 tokens. Both sides replay CUDA graphs. The `normrun` program must
be on the PATH.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

GRAPH = Path(__file__).parents[2] / "graphs/models/generate.json"
CAPACITY, HEAD_SIZE, TIMED_TOKENS = 512, 64, 64


class Llama(NamedTuple):
    layers: int
    hidden: int
    intermediate: int
    kv_heads: int
    group: int
    vocabulary: int


MODELS = {"SmolLM2-135M": Llama(30, 576, 1536, 3, 3, 49152), "Llama-3.2-1B": Llama(16, 2048, 8192, 8, 4, 128256)}


def compiled_decoder(llama: Llama) -> Callable[[], None]:
    """Each call feeds transformers' model the token that it chose before."""
    config = transformers.LlamaConfig(
        num_hidden_layers=llama.layers,
        hidden_size=llama.hidden,
        intermediate_size=llama.intermediate,
        num_key_value_heads=llama.kv_heads,
        num_attention_heads=llama.kv_heads * llama.group,
        head_dim=HEAD_SIZE,
        vocab_size=llama.vocabulary,
        tie_word_embeddings=True,
    )
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).bfloat16().eval()
        prompt = torch.randint(llama.vocabulary, (1, CAPACITY // 4))
    cache, token = transformers.StaticCache(config=config, max_cache_len=CAPACITY), prompt[:, -1:].clone()
    model(prompt, past_key_values=cache, use_cache=True)

    @torch.compile(mode="reduce-overhead")
    def choose(last: torch.Tensor) -> torch.Tensor:
        chosen: torch.Tensor = model(last, past_key_values=cache, use_cache=True).logits.argmax(-1)
        return chosen

    def decode() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        token.copy_(choose(token))

    for _ in range(4):
        decode()
    return decode


def microseconds_a_token(decode: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(TIMED_TOKENS):
        decode()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / TIMED_TOKENS


def report(name: str, decode: Callable[[], None]) -> None:
    sizes = MODELS[name]._asdict()
    options = ["--define", "dtype=bfloat16", "--define", f"layers={sizes.pop('layers')}"]
    options += [word for symbol, size in sizes.items() for word in ("--dim", f"{symbol}={size}")]
    own = json.loads(subprocess.check_output(["normrun", "bench", GRAPH, "--device", "cuda", "--json", *options]))
    theirs = min(microseconds_a_token(decode) for _ in range(3))
    print(f"{name}: normrun {own['median_us']:.0f} us; copy {own['copy_us']:.0f} us; transformers {theirs:.0f} us")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for model_name in sys.argv[1:] or MODELS:
        report(model_name, compiled_decoder(MODELS[model_name]))
