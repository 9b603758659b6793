"""Sources, splits and preprocessing. Data keeps its stored type until it reaches a device."""
