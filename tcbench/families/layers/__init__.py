"""The network layer families: problems, suites and implementations."""
