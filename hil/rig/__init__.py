"""The test bench, and the monitor that judges what a device put out."""
