"""What runs behind `normrun.torch.nn`, `functional` and `accelerate`."""
