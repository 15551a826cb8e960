"""Tensor operation families: problems, suites and implementations."""
