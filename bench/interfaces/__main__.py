"""`python -m bench.interfaces [--only PATTERN] [--shape ROWS FEATURES]... [--flights]`: the ratios."""

import argparse
import re
import sys
from collections import defaultdict

from bench.harness import QUICK
from bench.interfaces.arrays import calculus, chunks, frames, on_jax, results, solvers, stated_rates
from bench.interfaces.estimators import estimators
from bench.interfaces.files import files
from bench.interfaces.many_fits import many_fits
from bench.interfaces.penalties import penalties
from bench.interfaces.sparse import sparse
from bench.report import markdown, number
from bench.test_ridge import flights_table
from gdaccel.cli.workloads import make_table

GROUPS = [solvers, stated_rates, calculus, results, frames, chunks, on_jax, estimators, files]
GROUPS += [penalties, many_fits, sparse]
FLIGHTS = "flight delays"
SHAPES = [(100, 3)] if QUICK else [(100, 3), (23_000, 13), (2_300_000, 27)]


def compare(shapes, pattern=""):
    """{(interface, peer): [(gdaccel's seconds, the peer's) for each shape]}"""
    times = defaultdict(list)
    for shape in shapes:
        table = flights_table(False, "float64") if shape == FLIGHTS else make_table(*shape)
        for group in GROUPS:
            if re.match(pattern.partition(":")[0], group.__name__):
                for case in group(table):
                    if re.search(pattern.partition(":")[2], case.name):
                        times[case[:2]].append(case.seconds())
                        print(shape, *case[:2], *times[case[:2]][-1], sep=" | ", file=sys.stderr)
    return times


def as_table(shapes, times):
    rows = [
        [f"`{name}`", peer, *(f"{number(other / own)}× ({number(1000 * own)})" for own, other in pairs)]
        for (name, peer), pairs in sorted(times.items(), key=lambda item: min(b / a for a, b in item[1]))
    ]
    headings = [shape if shape == FLIGHTS else "{:,} × {}".format(*shape) for shape in shapes]
    return markdown(["interface", "peer", *headings], rows, labels=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="GROUP or GROUP:NAME, each a regular expression")
    parser.add_argument("--shape", type=int, nargs=2, action="append")
    parser.add_argument("--flights", dest="shape", action="append_const", const=FLIGHTS, help="a real table")
    options = parser.parse_args()
    chosen = options.shape or SHAPES
    print(as_table(chosen, compare(chosen, options.only)))
