"""Spreads a sweep over local workers, a Slurm cluster or a TPU VM, and gathers one table.

python -m launch.sweep --backend=slurm --workdir=DIR -- experiments.mnist_cmmva --C=0,1000
python -m launch.sweep --backend=slurm --workdir=DIR --status
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from launch import local, slurm, status, tpu
from launch.job import Job, parse_options
from launch.options import Options
from mmgen.cli.process import messages
from mmgen.errors import UserError
from mmgen.report.progress import say
from mmgen.store import results
from mmgen.store.folder import RunFolder

BACKENDS = {"local": local, "slurm": slurm, "tpu": tpu}


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the launcher's command line.

    Args:
        argv: Its words; unset, those of this process.
    """
    words = list(argv or sys.argv)
    split = words.index("--") if "--" in words else len(words)
    with messages(""):
        options = parse_options(__doc__ or "", words[:split])
    with messages(BACKENDS[options.backend].WHEN_STOPPED):
        _run(options, words[split + 1 :])


def _run(options: Options, experiment: Sequence[str]) -> None:
    backend, is_launch = BACKENDS[options.backend], not (options.status or options.stop)
    if options.dry_run and not is_launch:
        raise UserError("--dry_run shows a launch. Leave it out with --status or --stop.")
    if options.workdir and not is_launch:
        workdir = Path(options.workdir).expanduser().resolve()
    else:
        job = Job.of(experiment, options.workdir)
        workdir = job.workdir
    results.refuse_if_foreign(workdir)
    try:
        if options.stop:
            backend.stop(options, workdir)
        if is_launch:
            backend.launch(job, options)
        else:
            say(backend.look(options, workdir))
    finally:
        if not options.dry_run and (workdir.is_dir() or not is_launch):
            _gather(workdir)


def _gather(workdir: Path) -> None:
    say(status.table(workdir))
    if any(folder.result for folder in RunFolder.within(workdir)):
        results.gather(workdir)
        say(f"Results: {workdir / 'results.json'}")


if __name__ == "__main__":
    main()
