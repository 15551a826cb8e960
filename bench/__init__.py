"""Scripts that produce the published measurements and compare them with their targets."""
