"""The checks of scripts/lint that no ready-made linter does."""
