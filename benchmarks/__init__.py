"""Measures inseam beside its peers. See docs/performance.md."""
