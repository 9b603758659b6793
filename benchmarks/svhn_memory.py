"""Peak host memory of the paper's SVHN recipe, on generated files of the real size.

It needs 2 GB of temporary disk, and stops the run at its first checkpoint.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io

SIZES = {"train": 73_257, "extra": 531_131, "test": 26_032}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, size in SIZES.items():
            x = np.frombuffer(np.random.default_rng(0).bytes(size * 3072), np.uint8)
            arrays = {"X": x.reshape(size, 3, 32, 32).T, "y": np.arange(size)[:, None] % 10 + 1}
            scipy.io.savemat(Path(folder) / f"{name}_32x32.mat", arrays)
        del x, arrays
        flags = ["--recipe=paper", "--pretrain_epochs=0", "--checkpoint_seconds=15"]
        flags += [f"--dataset={folder}", f"--workdir={folder}"]
        with subprocess.Popen([sys.executable, "-m", "experiments.svhn_cmmva", *flags]) as run:
            while run.poll() is None and not any(Path(folder).glob("*/checkpoints/stage*")):
                time.sleep(1)
            run.terminate()
    print(f"Peak: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
