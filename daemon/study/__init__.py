"""The study file, the stimuli that it means, and its fit to a rig."""
