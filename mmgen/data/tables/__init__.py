"""Tables: how their files are laid out, and what their columns hold."""
