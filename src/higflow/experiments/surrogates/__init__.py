"""Experiments on the surrogate: accuracy, ablation and cost."""
