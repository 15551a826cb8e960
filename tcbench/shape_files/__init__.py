"""Reads shapes from tables and from other tools' logs."""
