"""From a study's parameters to the stimuli that they mean, with a file for each kind of stimulus."""

from stimloop.daemon.study.schema import Study
from stimloop.daemon.study.stimulus.base import Trains
from stimloop.daemon.study.stimulus.pulse import PulseTrains
from stimloop.daemon.study.stimulus.sine import SineTrains
from stimloop.firmware_bridge.device import Capabilities


def trains_of(study: Study, device: Capabilities | None = None) -> Trains:
    return SineTrains(study) if study.stimulus.waveform == "sine" else PulseTrains(study, device)
