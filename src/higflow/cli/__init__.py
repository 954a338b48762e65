"""The `higflow` command."""
