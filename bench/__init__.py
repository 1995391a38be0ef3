"""Measures Hutch beside ipykernel. Run it with scripts/bench."""
