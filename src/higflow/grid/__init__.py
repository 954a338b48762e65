"""Grids: the model, and readers for MATPOWER and pandapower."""
