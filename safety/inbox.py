"""Adverse events that were marked while no gate could be reached: a file for each, which holds its subject.

The files are never changed or removed. Each one's name is the key of its hold, so it is taken in once.
"""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from stimloop.safety.constants import MAX_NOTE
from stimloop.safety.journals import Journals
from stimloop.safety.records import NAME, Hold
from stimloop.service.clock import Clock
from stimloop.service.log import flush_folder

WHY = "an adverse event was marked while the gate could not be reached"


def leave(rig_folder: Path, subject: str, note: str) -> str:
    """Hold the subject, and whoever had the last session in case the name is a slip. Returns what to say."""
    latest = list(Journals(rig_folder, Clock()).subjects().values())[-1:]
    names = [each for each in dict.fromkeys([subject, *latest]) if re.fullmatch(NAME, each)]
    again = "Mark it again when the gate runs"
    try:
        (folder := rig_folder / "inbox").mkdir(mode=0o750, exist_ok=True)
        for name in names:
            (path := folder / f"{name}.{secrets.token_hex(12)}").touch(mode=0o640)
            path.chmod(0o640)  # whatever the umask, the gate must read it
            with suppress(OSError), path.open("w", encoding="utf-8", errors="replace") as file:
                file.write(note[:MAX_NOTE])  # on a full disk, the name alone is enough
                file.flush()
                os.fsync(file.fileno())
        flush_folder(folder)
    except OSError as error:
        return f"The adverse event is NOT RECORDED ({error}). {again}"
    return f"No ceiling is set yet, and arming is blocked for {' and '.join(names) or 'nobody'}. {again}"


def holds(rig_folder: Path, subject: str) -> list[Hold]:
    found = []
    for path in sorted(rig_folder.glob(f"inbox/{subject}.*")):
        note = ""
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            note = file.read(MAX_NOTE)
        found.append(Hold(path.name, WHY, note))
    return found
