"""Stands in for the part of Ripple's `xipppy` that the driver uses. It reaches only the emulator.

Names, defaults, ranges and errors are those of version 0.15.18.
"""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from stimloop.hil.devices import remote


class XippPyException(Exception):
    pass


exception = SimpleNamespace(XippPyException=XippPyException)
_users = 0


def _reach(name: str, *args: object) -> Any:
    return remote.call(os.environ["STIMLOOP_RIPPLE_SOCKET"], XippPyException, name, *args)


def _call(name: str, *args: object) -> Any:
    if not _users:
        raise XippPyException("the library is not open")
    return _reach(name, *args)


@contextmanager
def xipppy_open(use_tcp: bool = False) -> Iterator[None]:
    global _users
    _reach("time")
    _users += 1
    try:
        yield
    finally:
        _users -= 1


time = partial(_call, "time")
list_elec = partial(_call, "list_elec")
get_nip_serial = partial(_call, "get_nip_serial")
get_fe_version = partial(_call, "get_fe_version")
impedance = partial(_call, "impedance")
signal = partial(_call, "signal")
signal_set = partial(_call, "signal_set")
stim_enable = partial(_call, "stim_enable")
stim_enable_set = partial(_call, "stim_enable_set")
stim_get_res = partial(_call, "stim_get_res")
stim_set_res = partial(_call, "stim_set_res")


class SegmentDataPacket(NamedTuple):
    timestamp: int


def stim_data(elec: int, max_spk: int = 1024) -> tuple[int, list[SegmentDataPacket]]:
    count, timestamps = _call("stim_data", elec, max_spk)
    return count, [SegmentDataPacket(each) for each in timestamps]


def _require(**ranges: tuple[int, Container[int]]) -> None:
    for name, (value, allowed) in ranges.items():
        if value not in allowed:
            raise ValueError(f"{name} is out of range")  # and so no XippPyException


class StimSegment:
    def __init__(self, length: int, amplitude: int, polarity: int, enable: bool = True) -> None:
        _require(
            length=(length, range(1, 2**16)), amplitude=(amplitude, range(128)), polarity=(polarity, (-1, 1))
        )
        self._fields = length, amplitude, polarity, enable


class StimSeq:
    def __init__(
        self, electrode: int, period: int, repeats: int, *segments: StimSegment, action: int = 0
    ) -> None:
        _require(
            electrode=(electrode, range(512)),
            period=(period, range(2**16)),
            repeats=(repeats, range(4096)),
            action=(action, range(5)),
        )
        self._fields = electrode, period, repeats, [each._fields for each in segments], action

    @staticmethod
    def send_stim_seqs(seqs: list["StimSeq"]) -> None:
        with suppress(XippPyException):  # it reports no failure, so only the markers show a delivery
            _call("send", [each._fields for each in seqs])
