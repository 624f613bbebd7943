import copy

import pytest
import torch
from replace_norms import replace_norms
from torch.testing import assert_close


def count_replaced(model):
    return sum(type(module).__module__ == "replace_norms" for module in model.modules())


def test_gpt2_gives_the_same_logits():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
    tokens = torch.randint(50_000, (2, 48))
    with torch.no_grad():
        wanted = model(tokens).logits
        assert count_replaced(replace_norms(model)) == 25
        assert_close(model(tokens).logits, wanted, atol=1e-3, rtol=0)


def test_resnet18_trains_the_same():
    """In float64, since in float32 a ReLU's input within rounding of 0 falls either way and changes the gradients."""
    timm = pytest.importorskip("timm")
    wanted = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).train().double()
    got = replace_norms(copy.deepcopy(wanted))
    assert count_replaced(got) == 20
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9) for model in (got, wanted)]
    for _ in range(3):
        images, labels = torch.randn(8, 3, 64, 64, dtype=torch.float64), torch.randint(1000, (8,))
        results = []
        for model, optimizer in zip((got, wanted), optimizers, strict=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            results.append([loss, {name: one.grad for name, one in model.named_parameters()}, model.state_dict()])
        assert_close(*results)
