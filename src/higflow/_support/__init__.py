"""Plumbing that knows nothing of grids: storage, provenance, progress and the machine."""
