"""EDF and BDF through edfio, which is given a few data records at a time."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stimloop.daemon.tables.recording_files.channel import (
    Channel,
    Contents,
    Events,
    event_name,
    named,
    timed_runs,
)
from stimloop.models.arrays import Floats, Ints

CHUNK_BYTES = 2**22  # more than any header
RECORD_COUNT = slice(236, 244)  # in the header; edfio replaces it with the count that it was given
TRIGGER_BITS = 0xFFFF  # of BioSemi's Status channel; the others report on the amplifier


def edf(path: Path, closing: ExitStack) -> Contents:
    file = _File(path, closing)
    channels = [(signal.label, partial(file.channel, i)) for i, signal in enumerate(file.top.signals)]
    return Contents(named(channels), file.events)


class _File:
    def __init__(self, path: Path, closing: ExitStack) -> None:
        import edfio

        self.stream = closing.enter_context(path.open("rb"))
        start = self.stream.read(CHUNK_BYTES)
        self.is_bdf = start.startswith(b"\xffBIOSEMI")
        self.parse = partial(edfio.read_bdf if self.is_bdf else edfio.read_edf, header_encoding="latin-1")
        self.top: Any = self.parse(start)
        self.header = start[: self.top.bytes_in_header_record]
        samples = sum(signal.samples_per_data_record for signal in self.top._signals)  # with annotations
        self.record_bytes = (3 if self.is_bdf else 2) * samples
        self.records, over = divmod(path.stat().st_size - len(self.header), self.record_bytes)
        # A recorder writes -1 until it closes the file, and then the whole records are all that there is.
        if (stated := int(self.header[RECORD_COUNT])) != -1 and (over or stated != self.records):
            raise ValueError(f"its header gives {stated} data records, which is not its length")

    def parts(self, first: int, beyond: int) -> Iterator[tuple[int, Any]]:
        """These records as short files, each with the number of its first."""
        step = max(1, CHUNK_BYTES // self.record_bytes)
        for at in range(first, beyond, step):
            self.stream.seek(len(self.header) + at * self.record_bytes)
            yield at, self.parse(self.header + self.stream.read(min(step, beyond - at) * self.record_bytes))

    def onsets_s(self, records: Ints) -> Floats:
        """From the first record. Only a file with annotations has a time in each."""
        if len(self.top._signals) == len(self.top.signals):
            return np.asarray(records * self.top.data_record_duration)
        stated_s = np.array(
            [part._subsecond_offset for i in (0, *records) for _, part in self.parts(i, i + 1)]
        )
        return np.asarray(stated_s[1:] - stated_s[0])

    def channel(self, index: int) -> Channel:
        signal = self.top.signals[index]
        each, calibrated = signal.samples_per_data_record, _calibrated(signal)

        def read(start: int, stop: int) -> Floats:
            signals = (part.signals[index] for _, part in self.parts(start // each, -(-stop // each)))
            samples = np.concatenate([one.data if _calibrated(one) else one.digital for one in signals])
            return samples[start % each :][: stop - start]

        runs = timed_runs(self.onsets_s, self.records, signal.sampling_frequency, read, samples_each=each)
        fault = "" if calibrated else "its limits in the header are blank, equal or not plain numbers"
        return Channel(runs, signal.physical_dimension, fault)

    def events(self) -> Events:
        before = None
        for at, part in self.parts(0, self.records):
            start_s = self.onsets_s(np.array([at]))[0]
            yield from ((event_name(each.text), start_s + each.onset) for each in part.annotations)
            if self.is_bdf and "Status" in part.labels:
                status = part.get_signal("Status")
                codes = status.digital & TRIGGER_BITS
                changed = np.diff(codes, prepend=codes[0] if before is None else before) != 0
                before = codes[-1]
                for i in np.flatnonzero(changed & (codes != 0)):
                    record, within = divmod(i, status.samples_per_data_record)
                    onset_s = self.onsets_s(np.array([at + record]))[0]
                    yield f"Status/{codes[i]}", onset_s + within / status.sampling_frequency


def _calibrated(signal: Any) -> bool:
    """Mends a decimal comma in the limits. With limits that it cannot use, edfio gives counts silently."""
    for field in ("_physical_min", "_physical_max"):  # 1,000 is left, since it may be a thousand
        setattr(signal, field, re.sub(rb",(?!\d{3}(?!\d))|(?<=\b0),", b".", getattr(signal, field)))
    try:
        spans = signal.physical_max - signal.physical_min, signal.digital_max - signal.digital_min
    except ValueError:
        return False
    return bool(np.isfinite(spans).all() and all(spans))
