"""The documented entry point for sweeps of the algorithms of Dakkak et al. (ICS 2019)."""

from collections.abc import Iterable

from tcbench.families.reductions.paper_algorithms import register_configurations


def register_sweep(
    warps: Iterable[int] = (1, 2, 4, 8, 16), tiles: Iterable[int] = (1,), inner_segments: Iterable[int] = ()
) -> None:
    """Registers each algorithm in each configuration, such as `mma_16_w4_p2` or `mma_atomic_w8_s1024`.

    Args:
        warps: Warp counts per block, from 1 to 16.
        tiles: Tile counts per warp, from 1 to 16, for the `16` and `256` algorithms.
        inner_segments: Segment lengths for the whole-array algorithms: multiples of 256, up to 65536.

    Raises:
        UsageError: A value is out of range.
    """
    register_configurations(tuple(warps), tuple(tiles), tuple(inner_segments))
