import torch
from support import DEVICE, run_script


def test_on_several_ranks(tmp_path):
    """On Gloo, or on NCCL where each rank can have a GPU. With one GPU, Gloo cannot shard its tensors."""
    checks = ["layers", "functions", "ddp"]
    if DEVICE == "cpu" or torch.cuda.device_count() > 1:
        # FSDP needs a GPU before PyTorch 2.11.
        checks += ["dtensors"] + ["fsdp"] * (DEVICE != "cpu" or torch.__version__ >= "2.11")
    printed = run_script("ranks.py", tmp_path, *checks, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    assert [line for line in printed.splitlines() if "passed" in line] == [f"{check} passed" for check in checks]
