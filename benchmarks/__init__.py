"""Timings beside the peers (`make bench`), and the studies that the docs report."""
