"""trainerd beside PyTorch. `scripts/bench` runs it."""
