"""A program that uses the backend and does not import normrun."""

import json
import os

import torch
from torch._dynamo.utils import counters

model = torch.nn.LayerNorm(8, device=os.environ.get("NORMRUN_DEVICE", "cpu")).requires_grad_(False)
compiled, x = torch.compile(model, backend="normrun"), torch.randn(4, 8, device=model.weight.device)
compiled(x)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    y = compiled(x)
torch.testing.assert_close(y, model(x))
regions = sum(event.name == "normrun::region" for event in profile.events())
print(json.dumps({"cached": counters["inductor"]["fxgraph_cache_hit"] > 0, "regions": regions}))
