"""One file per model: pure functions that follow `mmgen.protocol.Model`."""
