"""The package name is reserved for cluster launchers, of which there are none yet."""
