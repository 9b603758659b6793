import signal
import subprocess
import sys

PRINTING = """
from mmgen.cli.process import messages
with messages(""):
    for row in range(10**6):
        print(row)
"""


def test_a_reader_that_stops_early_ends_the_command_in_silence():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PRINTING], **pipes) as command:
        assert command.stdout.readline() == b"0\n"
        command.stdout.close()
        assert command.stderr.read() == b""
    assert command.returncode == 128 + signal.SIGPIPE
