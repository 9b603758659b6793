"""Spreads a sweep over local workers, a Slurm cluster or a TPU VM, and gathers one table.

python -m launch.sweep --backend=slurm --workdir=DIR -- experiments.mnist_cmmva --C=0,1000
python -m launch.sweep --backend=slurm --workdir=DIR --status
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from launch import local, slurm, status, tpu
from launch.job import Job
from launch.options import Options
from mmgen.cli.flags import CommandLine
from mmgen.cli.process import messages
from mmgen.cli.training import RESUMING
from mmgen.report.progress import say
from mmgen.store import results
from mmgen.store.folder import RunFolder

BACKENDS = {"local": local, "slurm": slurm, "tpu": tpu}


def main(argv: Sequence[str] | None = None) -> None:
    words = list(argv or sys.argv)
    split = words.index("--") if "--" in words else len(words)
    with messages(RESUMING):
        options = CommandLine(__doc__ or "", words[:split], [Options()]).single(Options())
        backend = BACKENDS[options.backend]
        if options.status and options.workdir:
            workdir = Path(options.workdir).expanduser().resolve()
        else:
            job = Job.of(words[split + 1 :], options.workdir)
            workdir = job.workdir
        results.refuse_if_foreign(workdir)
        try:
            if options.status:
                say(backend.look(options, workdir))
            else:
                backend.launch(job, options)
        finally:
            if not options.dry_run and (workdir.is_dir() or options.status):
                _gather(workdir)


def _gather(workdir: Path) -> None:
    say(status.table(workdir))
    if any(folder.result for folder in RunFolder.within(workdir)):
        results.gather(workdir)
        say(f"Results: {workdir / 'results.json'}")


if __name__ == "__main__":
    main()
