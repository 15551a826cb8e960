"""Verifying and timing cases, in a supervised worker process."""
