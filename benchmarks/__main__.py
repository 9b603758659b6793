"""Prints each feature's examples per second beside its peers'."""

import argparse
import os
import sys
from functools import partial

from benchmarks import from_python, inference, loading, solve, training
from benchmarks.timing import COMPILING, Row, device_name, isolated
from mmgen.report.tables import markdown_table

GROUPS = {
    "cmmva": partial(training.rows, training.CMMVA),
    "training": partial(training.rows, training.OTHERS),
    "fit": from_python.rows,
    "checkpoints": from_python.checkpoint_rows,
    "dpbn": training.dpbn_rows,
    "start": training.start_rows,
    "solve": solve.rows,
    "inference": partial(inference.rows, ("predict", "sample")),
    "imputation": partial(inference.rows, ("fit", "chain")),
    "pegasos": inference.pegasos_rows,
    "loading": loading.rows,
}


def cells(row: Row) -> list[str]:
    peers = (f"{name} {rate:,.0f} ({row.ours / rate:.2f}×)" for name, rate in row.peers.items())
    return [row.name, row.note or f"{row.ours:,.0f}", ", ".join(peers)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--compile", action="store_true", help="also try torch.compile in training")
    options, rows = parser.parse_args(), []
    os.environ[COMPILING] = "1" * options.compile
    print(f"On {isolated(device_name)}", file=sys.stderr)
    for group in options.only:
        for row in GROUPS[group]():
            rows.append(cells(row))
            print(*rows[-1], sep="  ", file=sys.stderr)
    print(markdown_table(["Examples per second", "mmgen", "Peers (our speed-up)"], rows))


if __name__ == "__main__":
    main()
