"""Runs each measure on Hutch and its peer in turns, so that a change in the machine's load falls on both."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from bench import branching, host, hutch, jupyter, relay, template
from bench.backend import Backend
from bench.measures import MEASURES, Measure, first_result
from bench.report import Row, Summary, table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures Hutch beside ipykernel.")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures and every sample")
    names = [*(measure.name for measure in MEASURES), relay.NAME, template.NAME, branching.NAME]
    parser.add_argument("--only", action="append", choices=names, help="repeatable")
    parser.add_argument("--rounds", type=int, metavar="N", help="instead of each measure's own number")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def compare(measure: Measure, rounds: int) -> Row:
    print(f"==> Measuring {measure.name}, {rounds} rounds", file=sys.stderr)
    with hutch.serve(measure.hutchd_options) as ours, jupyter.serve() as peer:
        samples: dict[Backend, list[float]] = {ours: [], peer: []}
        for backend in samples:
            first_result(backend)  # Fills the page cache.
        for _ in range(rounds):
            for backend in samples:
                time.sleep(measure.rest_seconds)
                samples[backend] += measure.sample(backend)
        return Row(measure, Summary.of(samples[ours]), Summary.of(samples[peer]))


def main() -> None:
    arguments = parse_arguments()
    machine = host.describe()
    chosen = [measure for measure in MEASURES if not arguments.only or measure.name in arguments.only]
    rows = [compare(measure, arguments.rounds or measure.rounds) for measure in chosen]
    wants_relay = not arguments.only or relay.NAME in arguments.only
    transfers = relay.measure(arguments.rounds or relay.ROUNDS) if wants_relay else []
    wants_template = not arguments.only or template.NAME in arguments.only
    costs = template.measure(arguments.rounds or template.ROUNDS) if wants_template else []
    wants_branching = not arguments.only or branching.NAME in arguments.only
    copies = branching.measure(arguments.rounds or branching.ROUNDS) if wants_branching else {}

    if rows:
        print(table(rows), end="\n\n")
    if transfers:
        print(relay.table(transfers), end="\n\n")
    if costs:
        print(template.table(costs), end="\n\n")
    if copies:
        print(branching.table(copies), end="\n\n")
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    if arguments.json:
        measures = {row.measure.name: row.as_json() for row in rows}
        figures = {"host": machine, "measures": measures, relay.NAME: [asdict(transfer) for transfer in transfers]}
        figures[template.NAME] = [asdict(cost) for cost in costs]
        figures[branching.NAME] = copies
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
