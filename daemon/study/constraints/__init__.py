"""The gate's limits, as constraints on the search."""

from stimloop.daemon.study.constraints.base import Constraints
from stimloop.daemon.study.constraints.pulse import PulseConstraints
from stimloop.daemon.study.constraints.sine import SineConstraints
from stimloop.daemon.study.quantize import fitted
from stimloop.daemon.study.schema import Study
from stimloop.daemon.study.stimulus import trains_of
from stimloop.firmware_bridge.device import Capabilities


def constraints_of(study: Study, device: Capabilities | None) -> Constraints:
    trains = trains_of(fitted(study, device)[0], device)
    return SineConstraints(trains) if trains.on_montage else PulseConstraints(trains)
