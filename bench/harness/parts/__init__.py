"""A module for each part of the benchmark. Its `measure` returns a table."""
