"""Adds op_driver's flags to a parser, and reads their values."""

import argparse
from functools import partial

from tcbench.cli.parser import make_argument_type
from tcbench.families.convolution import op_driver
from tcbench.families.convolution.problem import Convolution
from tcbench.families.gemm.shapes import parse_size


def add_op_driver_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("op_driver's flags").add_argument
    for names, flag in op_driver.PROBLEM_FLAGS.items():
        add(*names.split(), metavar=flag.metavar, help=f"{flag.help} (default: {flag.default})")
    iterations, time, verify = (names.split() for names in op_driver.RUN_FLAGS)
    description = "timed calls in a repetition (default: a wall-time budget)"
    add(*iterations, type=make_argument_type(parse_size), metavar="N", help=description)
    parse_switch = make_argument_type(partial(op_driver.parse_choice, "01"))
    for switch, description in (
        (time, "print the stats: lines"),
        (verify, "ignored: results are always verified"),
    ):
        add(*switch, type=parse_switch, default="1", metavar="0|1", help=f"{description} (default: 1)")
    for names in op_driver.HIDDEN_FLAGS:
        add(*names.split(), help=argparse.SUPPRESS)


def build_convolutions(flags: argparse.Namespace, precision: str) -> list[Convolution]:
    values = {
        names: value
        for names in (*op_driver.PROBLEM_FLAGS, *op_driver.HIDDEN_FLAGS)
        if (value := getattr(flags, op_driver.get_long_name(names))) is not None
    }
    op_driver.check_restrictions(values, op_driver.RUN_RESTRICTIONS)
    return op_driver.make_convolutions(values, precision, flags.flipped)
