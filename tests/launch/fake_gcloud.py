"""Stands in for `gcloud compute tpus tpu-vm`: two workers, each a folder under $FAKE_TPU.

It takes the flags in Google's reference for `ssh` and `scp`, and no others.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

assert sys.argv[1:4] == ["compute", "tpus", "tpu-vm"]
parser = argparse.ArgumentParser(allow_abbrev=False)
verbs = parser.add_subparsers(dest="verb", required=True)
ssh, scp = verbs.add_parser("ssh"), verbs.add_parser("scp")
ssh.add_argument("tpu", choices=["pod"])
ssh.add_argument("--command", required=True)
scp.add_argument("paths", nargs=2)
for verb in (ssh, scp):
    verb.add_argument("--worker", default="0", choices=["0", "1", "all"])
    verb.add_argument("--zone")
    verb.add_argument("--project")
options = parser.parse_args(sys.argv[4:])

running = []
for worker in (0, 1) if options.worker == "all" else [int(options.worker)]:
    home = Path(os.environ["FAKE_TPU"]) / f"worker{worker}"
    home.mkdir(exist_ok=True)
    if options.verb == "scp":
        shutil.copy(*(path.replace("pod:", f"{home}/") for path in options.paths))
        continue
    # JAX finds these as it would a pod's metadata. As on a pod, its order is not the workers'.
    cluster = {"JOB_ID": os.getpid(), "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "LOCALID": 0}
    cluster |= {"PROCID": 1 - worker}
    environment = os.environ | {f"SLURM_{name}": str(value) for name, value in cluster.items()}
    running.append(subprocess.Popen(["bash", "-c", options.command], cwd=home, env=environment))
sys.exit(max([process.wait() for process in running], default=0))
