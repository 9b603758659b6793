"""Stands in for `gcloud compute tpus tpu-vm`: two workers, each a folder under $FAKE_TPU.

It takes only flags that gcloud takes. Files in $FAKE_TPU make the network misbehave:

    flaky    Each command loses its connection twice, early and late, and is run again.
    outage   As many calls as the number in it fail.
    cutting  Files that come from a worker lose their end.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(os.environ["FAKE_TPU"])

is_alpha = sys.argv[1] == "alpha"
words = sys.argv[1 + is_alpha :]
assert words[:3] == ["compute", "tpus", "tpu-vm"]
parser = argparse.ArgumentParser(allow_abbrev=False)
verbs = parser.add_subparsers(dest="verb", required=True)
ssh, scp, describe = (verbs.add_parser(verb) for verb in ("ssh", "scp", "describe"))
for verb in (ssh, scp, describe):
    verb.add_argument("--zone")
    verb.add_argument("--project")
for verb in (ssh, describe):
    verb.add_argument("tpu", choices=["pod"])
for verb in (ssh, scp):
    verb.add_argument("--internal-ip", action="store_true")
    if is_alpha:
        verb.add_argument("--tunnel-through-iap", action="store_true")
describe.add_argument("--format", choices=["json"], required=True)
ssh.add_argument("--command", required=True)
ssh.add_argument("--ssh-flag")
ssh.add_argument("--worker", default="0", choices=["0", "1", "all"])
scp.add_argument("paths", nargs=2)
scp.add_argument("--scp-flag")
scp.add_argument("--worker", default="0", choices=["0", "1"])  # "all" needs an SSH agent.
options = parser.parse_args(words[3:])


def home_of(worker):
    home = ROOT / f"worker{worker}"
    home.mkdir(exist_ok=True)
    return home


def connect(worker, seconds=None):
    """Runs the command, and hangs up on all that is left in its session."""
    # JAX finds these as it would a pod's metadata. As on a pod, its order is not the workers'.
    cluster = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "LOCALID": 0}
    cluster |= {"PROCID": 1 - worker}
    environment = os.environ | {f"SLURM_{name}": str(value) for name, value in cluster.items()}
    environment.pop("PYTHONPATH", None)
    with tempfile.TemporaryFile() as output:
        session = subprocess.Popen(
            ["bash", "-c", options.command],
            cwd=home_of(worker),
            env=environment,
            stdout=output,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            session.wait(seconds)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(session.pid, signal.SIGHUP)
        output.seek(0)
        return session.wait(), output.read()


def run(worker):
    for seconds in (0.02, None) if (ROOT / "flaky").exists() else ():
        _, output = connect(worker, seconds)
        os.write(1, output[: len(output) * 3 // 4])
    status, output = connect(worker)
    os.write(1, output)
    return status


outage = ROOT / "outage"
if outage.exists() and (calls := int(outage.read_text())):
    outage.write_text(str(calls - 1))
    print("ssh: Connection timed out", file=sys.stderr)
    sys.exit(255)
if options.verb == "describe":
    print(json.dumps({"networkEndpoints": [{}, {}]}))
elif options.verb == "scp":
    home = home_of(options.worker)
    source, target = (path.replace("pod:", f"{home}/") for path in options.paths)
    shutil.copy(source, target)
    if (ROOT / "cutting").exists() and options.paths[0].startswith("pod:"):
        os.truncate(target, 1536)
else:
    workers = (0, 1) if options.worker == "all" else [int(options.worker)]
    sys.exit(max(ThreadPoolExecutor().map(run, workers), key=abs))
