"""Segmented and whole-array sums and prefix sums."""
