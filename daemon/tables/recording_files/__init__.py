"""Recordings in the files that labs have. A format's library is imported only when its file is opened."""

from pathlib import Path

from stimloop.daemon.tables.recording_files.channel import Channel, Run
from stimloop.daemon.tables.recording_files.formats import opened

__all__ = ["opened", "read"]


def read(
    path: Path, name: str | None = None, time: str | None = None, rate_hz: float | None = None
) -> Channel:
    """A whole channel, in memory."""
    with opened(path, time, rate_hz) as recording:
        channel = recording.channel(name)
        return channel._replace(runs=[Run.of(channel.trace, channel.runs[0].first_s)])
