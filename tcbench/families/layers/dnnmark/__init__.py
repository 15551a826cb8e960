"""DNNMark's configs: their grammar, and the steps of their layers."""
