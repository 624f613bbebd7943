"""Fine-tunes models from the Hugging Face hub by both routes, beside eager PyTorch.

NORMRUN_FINE_TUNE gives the number of steps, such as 50. Without it these tests are skipped: they take minutes.
"""

import copy
import os

import normrun.torch
import pytest
import torch
from support import DEVICE, channels_last, draw
from torch.testing import assert_close

STEPS = int(os.environ.get("NORMRUN_FINE_TUNE", 0))
TEXT = (
    "A norm layer subtracts the mean of its input and divides by the deviation, so that every layer after it sees "
    "numbers of a familiar size. It does little arithmetic for each byte, and so memory decides how fast it runs."
)


def resnet18():
    """In float64, since in float32 a ReLU's input within rounding of 0 falls either way, and the runs drift apart."""
    import timm

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).to(DEVICE, torch.float64).train()
    images, labels = channels_last(draw(32, 3, 64, 64, dtype=torch.float64)), torch.randint(1000, (32,), device=DEVICE)
    batches = list(zip(images.split(8), labels.split(8), strict=True))
    return model, batches, lambda run, batch: torch.nn.functional.cross_entropy(run(batch[0]), batch[1]), 20


def gpt2():
    """Without dropout, whose random numbers differ under torch.compile."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").to(DEVICE).eval()
    tokens = AutoTokenizer.from_pretrained("openai-community/gpt2")(TEXT, return_tensors="pt").input_ids
    batches = tokens[0, :40].view(2, 2, 10).to(DEVICE).unbind()
    return model, batches, lambda run, batch: run(batch, labels=batch, use_cache=False).loss, 25


def losses(model, run, batches, loss_of):
    optimizer, curve = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9), []
    for index in range(STEPS):
        optimizer.zero_grad()
        (loss := loss_of(run, batches[index % len(batches)])).backward()
        optimizer.step()
        curve.append(loss.detach())
    return torch.stack(curve)


@pytest.mark.skipif(not STEPS, reason="NORMRUN_FINE_TUNE is not set")
@pytest.mark.parametrize("make", [resnet18, gpt2])
@pytest.mark.parametrize("route", ["layers", "backend"])
def test_the_loss_follows_eagers(make, route):
    eager, batches, loss_of, norms = make()
    model = run = copy.deepcopy(eager)
    if route == "layers":
        assert len(normrun.torch.accelerate(model).changed) == norms
    else:
        run = torch.compile(model, backend="normrun")
    got, wanted = losses(model, run, batches, loss_of), losses(eager, eager, batches, loss_of)
    assert_close(got, wanted, rtol=1e-3, atol=1e-4)
    if route == "backend":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            loss_of(run, batches[0]).backward()
        assert sum(event.name == "normrun::region" for event in profile.events()) > 1.5 * norms
