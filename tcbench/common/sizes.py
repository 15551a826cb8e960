"""Fixed hardware sizes, and integer arithmetic for tiling."""

VECTOR_BYTES = 16  # the unit of TMA, cp.async and the widest loads
SECTOR_BYTES = 32
LINE_BYTES = 128  # of the caches, and of TMA's swizzle
WARP_SIZE = 32
MAX_CLUSTER_SIZE = 8  # the largest portable cluster
MAX_GRID_DIMENSION = 65535  # y and z


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def next_power_of_two(value: int) -> int:
    """Returns the smallest power of two that is at least `value`."""
    return 1 << (max(value, 1) - 1).bit_length()


def previous_power_of_two(value: int) -> int:
    """Returns the largest power of two that is at most `value`, and at least 1."""
    return 1 << (max(value, 1).bit_length() - 1)
