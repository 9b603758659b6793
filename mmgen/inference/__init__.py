"""A trained model, its inputs, and the files of the commands that use it."""
