"""`tcbench report`: converts runs to data points, plots them, and renders one HTML page."""
