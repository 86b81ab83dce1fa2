"""Studies run on a simulated subject: the demos, rehearsals and `simulate`."""
