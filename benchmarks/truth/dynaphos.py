"""A person who sees what the `dynaphos` simulator draws (van der Grinten et al., eLife 2024, e85812).

The rating is the likeness of that image to a wanted one. The constants are the simulator's defaults, at a
lower resolution. Its habituation is reset before each train.
"""

import numpy as np

from benchmarks.truth.arrays import COUNT, Adder
from stimloop.models.arrays import Floats

FRAMES = 6  # a train of 170 ms
SCALE_A = 2e-6  # so that the study's 50 µA is the simulator's 100
SETTINGS = {
    "run": {
        "resolution": [48, 48],
        "view_angle": 4,
        "origin": [3, 0],
        "fps": 35,
        "gpu": None,
        "print_stats": False,
        "seed": 0,
        "dtype": "float32",
        "batch_size": 0,
    },
    "sampling": {"sampling_method": "center"},
    "cortex_model": {"model": "dipole", "k": 17.3, "a": 0.75, "b": 120},
    "temporal_dynamics": {
        "trace_increase_rate": 13.955,
        "activation_decay_per_second": 1.234e-4,
        "trace_decay_per_second": 0.99949,
    },
    "size": {"size_equation": "sqrt", "current_spread": 675e-6, "radius_to_sigma": 0.5},
    "brightness_saturation": {"cps_half": 1.0576e-7, "slope_brightness": 1.9153e7},
    "thresholding": {
        "use_threshold": True,
        "rheobase": 23.9e-6,
        "activation_threshold": 9.142e-8,
        "activation_threshold_sd": 6.716e-8,
    },
    "default_stim": {"relative_stim_duration": 1, "pw_default": 170e-6, "freq_default": 300},
    "gabor": {"gabor_filtering": False},
}


class Simulated(Adder):
    def __init__(self, seed: int) -> None:
        from dynaphos.simulator import GaussianSimulator
        from dynaphos.utils import Map

        super().__init__(seed)
        x_deg, y_deg = self.rng.uniform(2.4, 3.6, COUNT), self.rng.uniform(-0.6, 0.6, COUNT)
        self._simulator = GaussianSimulator(SETTINGS, Map(x=x_deg, y=y_deg), self.rng)
        self._wanted = self._image(40.0 * (np.abs(y_deg).argsort().argsort() < 8))  # a level bar

    def brightness(self, currents_ua: Floats) -> float:
        return float(
            1 - np.square(self._image(currents_ua) - self._wanted).sum() / np.square(self._wanted).sum()
        )

    def _image(self, currents_ua: Floats) -> Floats:
        self._simulator.reset()
        for _ in range(FRAMES):
            image = self._simulator(self._simulator.to_tensor(currents_ua * SCALE_A))
        return np.asarray(image)
