"""A stand-in for the part of `nidaqmx` that plays voltages.

What follows a * can be given by position in the real package, after arguments that are left out here.
"""

import os
from typing import Any

from . import constants, errors, link, system

__all__ = ["Task", "constants", "errors", "system"]


class AOChannel:
    def __init__(self, id: int, bits: int) -> None:
        self._id, self._bits = id, bits
        self._idle = constants.AOIdleOutputBehavior.MAINTAIN_EXISTING_VALUE

    @property
    def ao_resolution(self) -> float:
        return float(self._bits)

    @property
    def ao_idle_output_behavior(self) -> constants.AOIdleOutputBehavior:
        return self._idle

    @ao_idle_output_behavior.setter
    def ao_idle_output_behavior(self, idle: constants.AOIdleOutputBehavior) -> None:
        link.call("set_idle", self._id, idle == constants.AOIdleOutputBehavior.ZERO_VOLTS)
        self._idle = idle


class _Part:
    def __init__(self, id: int) -> None:
        self._id, self._channels = id, 0


class AOChannelCollection(_Part):
    def __len__(self) -> int:
        return self._channels

    def add_ao_voltage_chan(
        self, physical_channel: str, *, min_val: float = -10.0, max_val: float = 10.0
    ) -> AOChannel:
        bits = link.call("add", self._id, physical_channel, min(-min_val, max_val))
        self._channels += len(physical_channel.split(","))
        return AOChannel(self._id, bits)


class Timing(_Part):
    def cfg_samp_clk_timing(
        self,
        rate: float,
        *,
        sample_mode: constants.AcquisitionType = constants.AcquisitionType.FINITE,
        samps_per_chan: int = 1000,
    ) -> None:
        finite = sample_mode == constants.AcquisitionType.FINITE
        link.call("set_clock", self._id, rate, samps_per_chan if finite else None)

    @property
    def samp_clk_rate(self) -> float:
        return float(link.call("rate_hz", self._id))


class OutStream(_Part):
    @property
    def total_samp_per_chan_generated(self) -> int:
        return int(link.call("progress", self._id)[1])


class Task:
    def __init__(self) -> None:
        self._id = link.call("create", os.getpid())
        self._outputs = AOChannelCollection(self._id)

    @property
    def ao_channels(self) -> AOChannelCollection:
        return self._outputs

    @property
    def timing(self) -> Timing:
        return Timing(self._id)

    @property
    def out_stream(self) -> OutStream:
        return OutStream(self._id)

    def write(self, data: list[Any], auto_start: bool, timeout: float = 10.0) -> int:
        channels, nested = len(self._outputs), isinstance(data[0], list)
        if nested if channels == 1 else len(data) != channels:
            raise errors.DaqError("the data is for another number of channels", -200524)
        rows = data if nested else [data] if channels == 1 else [[each] for each in data]
        return int(link.call("write", self._id, rows, auto_start))

    def start(self) -> None:
        link.call("start", self._id)

    def is_task_done(self) -> bool:
        return bool(link.call("progress", self._id)[0])

    def close(self) -> None:
        link.call("clear", self._id)
