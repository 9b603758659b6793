"""Run folders: settings, checkpoints, logs and trained weights."""
