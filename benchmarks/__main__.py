"""Prints each feature's examples per second beside its peers'."""

import argparse
import sys
from functools import partial

from benchmarks import imputation, solve, training
from benchmarks.timing import Row
from mmgen.report.tables import markdown_table

GROUPS = {
    "cmmva": partial(training.rows, training.CMMVA),
    "training": partial(training.rows, training.OTHERS),
    "solve": solve.rows,
    "imputation": imputation.rows,
}


def cells(row: Row) -> list[str]:
    peers = (f"{name} {rate:,.0f} ({row.ours / rate:.2f}×)" for name, rate in row.peers.items())
    return [row.name, f"{row.ours:,.0f}", ", ".join(peers), row.note]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    rows = []
    for group in parser.parse_args().only:
        for row in GROUPS[group]():
            rows.append(cells(row))
            print(*rows[-1], sep="  ", file=sys.stderr)
    print(markdown_table(["Examples per second", "mmgen", "Peers (our speed-up)", ""], rows))


if __name__ == "__main__":
    main()
