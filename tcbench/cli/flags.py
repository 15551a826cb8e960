"""The flags that select cases and settings, and their conversion to `Selection` and `Settings`."""

import argparse
from dataclasses import fields, replace
from pathlib import Path

from tcbench.catalog import SUITES, Selection
from tcbench.cli.parser import make_argument_type
from tcbench.cli.shards import parse_shard
from tcbench.core.settings import Settings
from tcbench.families.gemm.shapes import parse_shape
from tcbench.families.registry import OPTIONS
from tcbench.shape_files.reader import read_shapes


def add_selection_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("case selection").add_argument
    add("--filter", metavar="REGEX", help="the cases whose names match; --filter=-REGEX selects the others")
    add("--no-baseline", action="store_true", help="do not add each problem's baseline")
    add(
        "--load",
        action="append",
        type=Path,
        metavar="FILE.py",
        help="add your own implementations; without --filter, only they are selected (repeatable)",
    )
    add("--shard", type=make_argument_type(parse_shard), metavar="I/N", help="shard I of N, counted from 1")
    add(
        "--shape",
        action="append",
        type=make_argument_type(parse_shape),
        metavar="MxNxK",
        help="a GEMM shape, or MxN for a GEMV (repeatable)",
    )
    add(
        "--shapes",
        action="append",
        type=Path,
        metavar="FILE",
        help="a table of GEMMs (M, N, K) or convolutions, or a BLAS or MIOpen log up to 1 GiB (repeatable)",
    )
    add("--model", action="append", metavar="NAME", help="only this model's rows of --shapes (repeatable)")
    add("--suite", action="append", metavar="NAME", help=f"one of {', '.join(SUITES)} (repeatable)")
    add("--column-major", action="store_true", help="read --shape and --shapes as column-major, like BLAS")
    for option in OPTIONS.values():
        add(
            f"--{option.name.replace('_', '-')}",
            action="append" if option.is_repeatable else "store",
            type=make_argument_type(option.parse),
            choices=option.choices,
            metavar=option.metavar,
            help=option.help,
        )


def add_measurement_flags(parser: argparse.ArgumentParser) -> None:
    default = Settings()
    add = parser.add_argument_group("measurement").add_argument
    add("--repetitions", type=int, metavar="N", help=f"samples of each case (default: {default.repetitions})")
    add("--cache", metavar="cold|warm", help=f"the state of L2 before each call (default: {default.cache})")
    add("--sustained", action="store_true", help="load the GPU until its clock is stable, then measure")
    add("--timer", metavar="cupti|events", help=f"the source of device times (default: {default.timer})")
    add(
        "--seed",
        type=int,
        metavar="N",
        help=f"of the verification inputs and of shuffling (default: {default.seed})",
    )
    add(
        "--timeout",
        type=float,
        metavar="S",
        help=f"the seconds allowed per case (default: {default.timeout:g})",
    )
    add(
        "--cpu-budget",
        type=float,
        metavar="FLOPS",
        help=f"the maximum operation count of a CPU case (default: {default.cpu_budget:g})",
    )


def add_machine_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("machine").add_argument
    add("--device", type=int, metavar="N", help="the GPU's index (default: 0)")
    add("--require-gpu", action="store_true", help="fail if there is no GPU")
    add("--cpu-threads", type=int, metavar="N", help="OpenBLAS's threads (default: every usable core)")
    add("--log-level", type=str.lower, metavar="LEVEL", help="debug, info, warning (the default) or error")


def build_selection(flags: argparse.Namespace) -> Selection:
    """Also registers the implementations of the `--load` files."""
    default_filter = ""
    if flags.load:
        from tcbench.cli.user_files import load_files  # deferred to reduce startup time

        default_filter = load_files(flags.load)
    file_shapes = [shape for path in flags.shapes or () for shape in read_shapes(path, flags.column_major)]
    return Selection(
        filter=flags.filter or default_filter,
        shapes=[*(flags.shape or ()), *file_shapes],
        models=flags.model or (),
        column_major=flags.column_major,
        suites=flags.suite or (),
        options={name: value for name in OPTIONS if (value := getattr(flags, name)) is not None},
    )


def build_settings(flags: argparse.Namespace) -> Settings:
    """Each flag's `dest` is the name of a field of `Settings`, which validates the value."""
    values = {field.name: getattr(flags, field.name, None) for field in fields(Settings)}
    values |= getattr(flags, "duration_settings", None) or {}
    settings = Settings(**{name: value for name, value in values.items() if value is not None})
    if getattr(flags, "dry_run", False):
        return replace(
            settings,
            repetitions=1,
            iterations=1,
            min_time=None,
            warm_up=False,
            min_warmup_time=0,
            sustained=False,
        )
    return settings
