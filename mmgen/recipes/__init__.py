"""For each family of models: its settings, and the stages that they give."""
