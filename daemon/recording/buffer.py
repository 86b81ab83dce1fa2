"""The recent past of a recording, in µV, with gaps as NaN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stimloop.service.errors import Refusal

MAX_BYTES = 2**29
CLOCK_DRIFT = 2e-3  # allowed between the recorder's clock and ours


class Block(NamedTuple):
    first: int  # the position of its first sample
    rate_hz: float
    samples_uv: NDArray[np.float32]  # one row for each channel
    full_scale_uv: float | None
    train_began: int | None  # the position of the latest train's start, if the recorder knows it
    age_s: float | None = None  # of its last sample, if the recorder's timestamps tell


class SampleBuffer:
    def __init__(self, block: Block, length_s: float, now_ns: int) -> None:
        self.rate_hz, self.full_scale_uv, self.channels = (
            block.rate_hz,
            block.full_scale_uv,
            len(block.samples_uv),
        )
        self._length = round(length_s * block.rate_hz)
        if self._length * self.channels * 4 > MAX_BYTES:
            raise Refusal(f"a trial's recording would take over {MAX_BYTES >> 20} MiB; record fewer channels")
        self._ring = np.full((self.channels, self._length), np.nan, np.float32)
        self.start = self.end = block.first
        self.train_began: int | None = None
        self._zero_ns, self._added_ns = float("inf"), now_ns  # when position 0 was sampled

    def add(self, block: Block, now_ns: int) -> None:
        if (block.rate_hz, len(block.samples_uv)) != (self.rate_hz, self.channels):
            raise Refusal("the recording changed its rate or its channels")
        if block.first > self.end:
            self.end = max(self.end, block.first - self._length)
            self._write(np.full((self.channels, block.first - self.end), np.nan, np.float32))
        self._write(block.samples_uv[:, self.end - block.first :])
        self.train_began = block.train_began
        latest_zero_ns = now_ns - self.end / self.rate_hz * 1e9  # no sample was taken after it came
        if block.age_s is not None and block.age_s >= 0:
            self._zero_ns = latest_zero_ns - block.age_s * 1e9
        else:  # the quickest delivery so far dates the samples, so a backlog shows as old data
            drift_ns = (now_ns - self._added_ns) * CLOCK_DRIFT
            self._zero_ns = min(self._zero_ns + drift_ns, latest_zero_ns)
        self._added_ns = now_ns

    def position(self, time_ns: int) -> int:
        return round((time_ns - self._zero_ns) / 1e9 * self.rate_hz)

    def age_s(self, now_ns: int) -> float:
        """Of the newest sample."""
        return (self.position(now_ns) - self.end) / self.rate_hz

    def cut(self, first: int, end: int, rows: slice = slice(None)) -> NDArray[np.float32]:
        ring = self._ring[rows]
        samples = np.full((len(ring), end - first), np.nan, np.float32)
        at, stop = max(first, self.start, self.end - self._length), min(end, self.end)
        while at < stop:
            piece = ring[:, at % self._length :][:, : stop - at]
            samples[:, at - first :][:, : piece.shape[1]] = piece
            at += piece.shape[1]
        return samples

    def _write(self, samples: NDArray[np.float32]) -> None:
        while samples.shape[1]:
            room = self._ring[:, self.end % self._length :][:, : samples.shape[1]]
            room[:], samples = samples[:, : room.shape[1]], samples[:, room.shape[1] :]
            self.end += room.shape[1]
