"""Run the conformance checks on a component."""

from __future__ import annotations

import argparse

import fusionkit as fk
from fusionkit.registry.names import KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("name", metavar="NAME")


def run(args: argparse.Namespace) -> int:
    n_failed = 0
    for check, failure in fk.testing.run_checks(args.kind, args.name):
        print(f"ok      {check}" if failure is None else f"FAILED  {check}: {failure}", flush=True)
        n_failed += failure is not None
    print(f"The {args.kind} {args.name}", f"fails {n_failed} of them." if n_failed else "conforms.")
    return int(n_failed > 0)
