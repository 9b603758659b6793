"""The launcher's own flags."""

from dataclasses import dataclass

from mmgen.settings import setting


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each flag's help begins with the backends that read it, unless all do."""

    backend: str = setting("local", "Where the runs train.", choices=("local", "slurm", "tpu"))
    workdir: str = setting("", "Where runs and results go; unset, the experiment's own.")
    dry_run: bool = setting(False, "Print what would be run, and run nothing.")
    status: bool = setting(False, "Print how far each run in the workdir is, and run nothing.")
    stop: bool = setting(False, "slurm, tpu: have the workdir's runs save and stop.")
    workers: int = setting(
        0,
        "local, slurm: the most at a time. 0 is one per GPU or core, or all that Slurm allows.",
    )
    nodes: int = setting(1, "slurm: nodes per run.", bounds=(1, 2**16))
    gpus_per_node: int = setting(0, "slurm: GPUs on each of them.")
    cpus_per_task: int = setting(4, "slurm: cores per process.", bounds=(1, 2**16))
    minutes: int = setting(240, "slurm: the time limit. A run that meets it is requeued.")
    partition: str = setting("", "slurm: the partition.")
    sbatch: tuple[str, ...] = setting((), "slurm: other sbatch options, as account=lab,mem=16G.")
    wait: bool = setting(True, "slurm, tpu: wait for the sweep, and print the results.")
    tpu: str = setting("", "tpu: the name of a TPU VM that exists.")
    zone: str = setting("", "tpu: its zone; unset, gcloud's default.")
    project: str = setting("", "tpu: its project; unset, gcloud's default.")
    internal_ip: bool = setting(False, "tpu: connect to its internal addresses.")
    tunnel_through_iap: bool = setting(False, "tpu: connect through Identity-Aware Proxy.")
