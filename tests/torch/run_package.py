"""Runs an AOTInductor package in a process that has compiled nothing. The arguments are examples/aot_inductor.cpp's."""

import json
import sys

import normrun.torch  # noqa: F401
import torch

file, device, rows, width = sys.argv[1:]
x = torch.arange(int(rows) * int(width), device=device).sin().view(int(rows), -1)
package = torch._inductor.aoti_load_package(file)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    y = package(x)
regions = sum(event.name == "normrun::region" for event in profile.events())
print(json.dumps({"squares": y.square().sum().item(), "regions": regions}))
