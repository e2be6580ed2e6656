"""This package measures trainerd beside PyTorch. `scripts/bench` runs it."""
