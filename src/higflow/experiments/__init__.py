"""What only the workflow needs: its config, the paper, the surrogate studies and the benchmarks."""
