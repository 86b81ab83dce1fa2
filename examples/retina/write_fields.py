"""Write leading.csv and lagging.csv: two uniform fields that cross an eye, as a head model would.

The eye conducts as its surroundings do, so it bends neither.
"""

import math

import numpy as np

RADIUS_MM, POINTS = 12.0, 2000
DENSITY_MA_M2, ANGLE = 10.0, math.radians(60)  # of each field, and between them

heights = np.linspace(-1, 1, POINTS)
turns = np.arange(POINTS) * math.pi * (3 - math.sqrt(5))  # the golden angle spreads points evenly
rings = np.sqrt(1 - heights**2)
normals = np.column_stack([rings * np.cos(turns), rings * np.sin(turns), heights])

for name, angle in (("leading", 0.0), ("lagging", ANGLE)):
    field = np.tile(DENSITY_MA_M2 * np.array([math.sin(angle), 0, math.cos(angle)]), (POINTS, 1))
    with open(f"{name}.csv", "x") as file:
        table = np.hstack([RADIUS_MM * normals, field, normals])
        np.savetxt(file, table, "%.6f", ",", header="x,y,z,jx,jy,jz,nx,ny,nz", comments="")
