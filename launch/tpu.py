"""The whole sweep on every worker of a TPU VM, through gcloud. Worker 0 keeps the workdir."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

from launch.job import Job, label, shown
from launch.options import Options
from mmgen.data.sources import is_path
from mmgen.errors import UserError
from mmgen.report.progress import say
from mmgen.store import checkpoints
from mmgen.store.folder import RunFolder
from mmgen.store.results import locked

_SECONDS_BETWEEN_FETCHES = 300

# A TPU VM's own Python may be too old, and uv fetches a newer one.
_INSTALL = (
    "python3 -m pip install --quiet --user uv"
    " && python3 -m uv venv --quiet --allow-existing --python 3.12 venv"
    " && python3 -m uv pip install --quiet --python venv -r requirements.txt"
)


def launch(job: Job, options: Options) -> None:
    home, inputs = label(job.workdir), _inputs(job)
    flags = {
        name: ",".join(inputs.get(value, value) for value in values)
        for name, values in job.paths.items()
    }
    command = job.command("venv/bin/python", workdir="runs", distributed=True, **flags)
    with tempfile.TemporaryDirectory() as scratch:
        bundle, runs = (Path(scratch) / f"{home}-{name}.tar" for name in ("bundle", "runs"))
        # What is here goes back first, so that a TPU made anew after a pre-emption resumes.
        steps = [
            _scp(options, "all", str(bundle), f"{options.tpu}:"),
            _ssh(options, "all", f"{_unpacking(bundle, home)} && cd {home} && {_INSTALL}"),
            _scp(options, "0", str(runs), f"{options.tpu}:"),
            _ssh(options, "0", _unpacking(runs, f"{home}/runs")),
        ]
        training = _ssh(options, "all", f"cd {home} && {shlex.join(command)}")
        if options.dry_run:
            return say("\n".join(map(shown, [*steps, training, *_fetching(options, home, runs)])))
        look(options, job.workdir)
        _write_bundle(bundle, job, inputs)
        with tarfile.open(runs, "w") as archive:
            for folder in RunFolder.within(job.workdir):
                archive.add(folder.path, folder.path.name)
        for step in steps:
            _call(step)
    _train(training, lambda: look(options, job.workdir))
    return None


def look(options: Options, workdir: Path) -> str:
    """Brings worker 0's runs into the workdir. A run that is finished here is left as it is."""
    with tempfile.TemporaryDirectory() as scratch:
        runs, fetched = Path(scratch) / "runs.tar", Path(scratch) / "runs"
        for step in _fetching(options, label(workdir), runs):
            _call(step)
        shutil.unpack_archive(runs, fetched, filter="data")
        with locked(workdir):
            for path in fetched.glob("[!.]*"):
                if path.is_file():
                    shutil.copy(path, workdir)
                elif not RunFolder(workdir / path.name).is_done:
                    _copy_run(path, workdir / path.name)
    return ""


def _train(command: list[str], fetch: Callable[[], object]) -> None:
    """A TPU that is pre-empted loses its disk, so the checkpoints come home as it goes."""
    with subprocess.Popen(command) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        while process.returncode is None:
            try:
                process.wait(_SECONDS_BETWEEN_FETCHES)
            except subprocess.TimeoutExpired:
                with suppress(UserError):  # The next fetch makes up for it.
                    fetch()
    fetch()
    if process.returncode:
        raise UserError(
            "The sweep did not finish, for the reason above. Launch it again to resume."
        )


def _copy_run(source: Path, target: Path) -> None:
    """The result comes last, as when a run writes it."""
    folder, result = RunFolder(target), RunFolder(source).result
    with folder.claimed():
        ignored = shutil.ignore_patterns("result.json", ".lock")
        shutil.copytree(source, target, ignore=ignored, dirs_exist_ok=True)
        checkpoints.prune(folder.checkpoints)
        if result:
            folder.write_result({name: value for name, value in result.items() if name != "run"})


def _fetching(options: Options, home: str, target: Path) -> list[list[str]]:
    # GNU tar's status is 1 when a run writes to a file that it is reading.
    packing = f"mkdir -p {home}/runs && (tar -cf {home}/runs.tar -C {home}/runs . || [ $? = 1 ])"
    remote = f"{options.tpu}:{home}/runs.tar"
    return [_ssh(options, "0", packing), _scp(options, "0", remote, str(target))]


def _unpacking(archive: Path, folder: str) -> str:
    return f"mkdir -p {folder} && tar -xf {archive.name} -C {folder} && rm {archive.name}"


def _inputs(job: Job) -> dict[str, str]:
    """The files here that the flags name, and what they are called on the workers."""
    values = [v for values in job.paths.values() for v in values if is_path(v)]
    return {
        value: f"inputs/{label(path)}/{path.name}"
        for value in values
        if (path := Path(value).expanduser().resolve()).exists()
    }


def _write_bundle(path: Path, job: Job, inputs: dict[str, str]) -> None:
    """The code that is imported here, what it needs, and the user's files."""
    needs = [need for need in metadata.requires("mmgen-jax") or [] if "extra ==" not in need]
    listing = path.with_name("requirements.txt")
    listing.write_text("\n".join([*needs, "mlxtend", f"jax[tpu]=={metadata.version('jax')}"]))
    with tarfile.open(path, "w", dereference=True) as archive:
        archive.add(listing, listing.name)
        for name in {"mmgen", "experiments", job.module.split(".")[0]}:
            spec = importlib.util.find_spec(name)
            assert spec is not None
            source = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
            archive.add(source, source.name, filter=_unless_bytecode)
        for value, name in inputs.items():
            archive.add(Path(value).expanduser(), name)


def _unless_bytecode(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if "__pycache__" in entry.name else entry


def _ssh(options: Options, worker: str, script: str) -> list[str]:
    return _gcloud(options, "ssh", options.tpu, f"--worker={worker}", f"--command={script}")


def _scp(options: Options, worker: str, source: str, target: str) -> list[str]:
    return _gcloud(options, "scp", source, target, f"--worker={worker}")


def _gcloud(options: Options, *words: str) -> list[str]:
    if not re.fullmatch(r"(\w[\w.-]*@)?\w[\w-]*", options.tpu):
        raise UserError("--backend=tpu needs the name of a TPU VM, as --tpu=NAME.")
    where = {"zone": options.zone, "project": options.project}
    flags = [f"--{name}={value}" for name, value in where.items() if value]
    return ["gcloud", "compute", "tpus", "tpu-vm", *words, *flags]


def _call(command: list[str]) -> None:
    if not shutil.which("gcloud"):
        raise UserError("gcloud is not on PATH. Install the Google Cloud CLI, and log in.")
    if subprocess.run(command).returncode:
        raise UserError(f"This failed, for the reason above:\n{shown(command)}")
