"""The REDUCTION and PREFIXSUM families."""
