"""A Pulse Pal 2 with firmware 21 on a pseudo-terminal, and a stimulator on each of its first two outputs.

Bursts, the toggle and gated trigger modes, the display and loading by op 90 are not modelled.
"""

import math
import os
import select
import signal
import struct
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle

from stimloop.hil.devices.remote_input import CUTOFF, Stimulators
from stimloop.hil.devices.stage import PORT, Cable, Stage
from stimloop.hil.output import Off, On

MA_PER_VOLT = (0.2, 0.2)  # 2 mA/V behind a 10:1 divider
S, TICK_NS, ZERO, MOST_POINTS = 10**9, 50_000, 32768, 5000
OUTPUTS = (1, 2, 3, 4)
# How long the bytes of a message may pause. A device has only what its buffers and the host's hold. A
# pseudo-terminal holds far less than a USB port, so on one the scheduler's pauses are forgiven.
SLACK_NS, PTY_SLACK_NS = 5 * 10**6, S
BIPHASIC, LEVEL_1, LEVEL_2, WIDTH_1, GAP, WIDTH_2, INTERVAL = range(1, 8)
LENGTH, DELAY, LINK_1, LINK_2, CUSTOM, TARGET, LOOP, REST = range(10, 18)
FACTORY = dict.fromkeys(range(1, 18), 0) | {LEVEL_1: 49152, LEVEL_2: 16384, REST: ZERO, LINK_1: 1}
FACTORY |= {WIDTH_1: 2, GAP: 2, WIDTH_2: 2, INTERVAL: 20, LENGTH: 20_000}
FORMATS = dict.fromkeys(range(4, 12), "I") | dict.fromkeys((LEVEL_1, LEVEL_2, REST), "H")  # or a byte
PROGRAM = [  # the output and parameter of each field of op 73
    (output, parameter)
    for group in (
        range(4, 12),
        (LEVEL_1, LEVEL_2, REST),
        (BIPHASIC, CUSTOM, TARGET, LOOP),
        [LINK_1],
        [LINK_2],
    )
    for output in OUTPUTS
    for parameter in group
]
PAYLOAD_BYTES = {73: 178, 77: 1, 79: 3, 82: 2, 89: 6}


def volts(code: int) -> float:
    return ((code >> 4) - 2048) * 10 / 2048


@dataclass
class Run:
    began_ns: int
    levels: list[tuple[int, int]]  # ticks, and the code held for them
    endless: bool

    @property
    def ends_ns(self) -> float:
        return math.inf if self.endless else self.began_ns + TICK_NS * sum(each[0] for each in self.levels)

    def code_at(self, at_ns: int) -> int:
        left = (at_ns - self.began_ns) // TICK_NS
        for ticks, code in self.levels:
            if (left := left - ticks) < 0:
                return code
        return self.levels[-1][1]


class Box:
    """It touches no port and no clock."""

    def __init__(self, emit: Callable[[On | Off], None], slack_ns: int = SLACK_NS) -> None:
        self._stimulators, self._slack_ns = Stimulators(MA_PER_VOLT, emit), slack_ns
        self.firmware, self.now_ns = 21, 0
        self.card: dict[bytes, dict[int, dict[int, int]]] = {}  # settings, by file name
        self.power_cycle()

    def power_cycle(self) -> None:
        self._stimulators.end(self.now_ns)
        self.settings = deepcopy(self.card.get(b"default.pps", {each: dict(FACTORY) for each in OUTPUTS}))
        self.runs: dict[int, Run] = {}
        self.endless: set[int] = set()
        self.hung = self.corrupt = False
        self._held, self._remembered = dict.fromkeys(OUTPUTS, ZERO), set[int]()
        self._onsets = {train: [0] * (MOST_POINTS + 1) for train in (1, 2)}
        self._codes: dict[int, list[int]] = {1: [], 2: []}
        self._input, self._heard_ns, self._busy_ns = b"", 0, 0

    def volts(self, output: int) -> float:
        return volts(self.runs[output].code_at(self.now_ns) if output in self.runs else self._held[output])

    @property
    def live(self) -> bool:
        linked = [output for output, own in self.settings.items() if own[LINK_1] or own[LINK_2]]
        armed = any(volts(code) for output in linked for _, code in self._plan(output).levels)
        return armed or bool(self.runs) or any(map(self.volts, OUTPUTS))

    def trigger(self, line: int) -> None:
        if self.hung:
            return
        self._start({each for each in OUTPUTS if self.settings[each][LINK_1 + line - 1]} - set(self.runs))

    def click(self) -> None:
        if self.runs and not self.hung:
            self._kill(*OUTPUTS)
            self._busy_ns = self.now_ns + S

    def feed(self, data: bytes, now_ns: int) -> bytes:
        """Let time pass, take these bytes, and return the answer."""
        # The firmware waits for a message's next byte inside its timer interrupt. Neither the clock of its
        # timeout nor USB can interrupt that, so bytes that come later are never seen.
        if self._input and now_ns - self._heard_ns > self._slack_ns and self.now_ns >= self._busy_ns:
            self.hung = True
        if self._input:  # messages are read in the tick handler, so no tick passes meanwhile
            for run in self.runs.values():
                run.began_ns += now_ns - self.now_ns
        while self.runs and (end_ns := min(run.ends_ns for run in self.runs.values())) <= now_ns:
            self.now_ns = int(end_ns)
            self._kill(*(output for output, run in self.runs.items() if run.ends_ns == end_ns))
        self.now_ns, self._input, reply = now_ns, self._input + data, b""
        if data or now_ns < self._busy_ns:
            self._heard_ns = now_ns
        while self._input and not self.hung and now_ns >= self._busy_ns:
            size = _size(self._input)
            self.corrupt |= size > 6 + 6 * MOST_POINTS
            if len(self._input) < size:
                break
            message, self._input = self._input[:size], self._input[size:]
            if message[0] == 213 and not self.corrupt:
                reply += self._obey(message[1], message[2:])
        return reply

    def _obey(self, op: int, body: bytes) -> bytes:
        if op in (74, 79, 82) and body[1 if op == 74 else 0] not in OUTPUTS:
            self.corrupt = True
            return b""
        match op:
            case 72:
                return struct.pack("<BI", 75, self.firmware)
            case 73:
                values = struct.unpack_from("<" + "".join(FORMATS.get(p, "B") for _, p in PROGRAM), body)
                for (output, parameter), value in zip(PROGRAM, values, strict=True):
                    self.settings[output][parameter] = value
            case 74:
                self.settings[body[1]][body[0]] = int.from_bytes(body[2:], "little")
            case 75 | 76:
                count = int.from_bytes(body[:4], "little")
                self._onsets[op - 74][:count] = struct.unpack_from(f"<{count}I", body, 4)
                self._codes[op - 74] = list(struct.unpack_from(f"<{count}H", body, 4 + 4 * count))
            case 77:
                self._start({output for output in OUTPUTS if body[0] >> output - 1 & 1})
            case 79:
                self._held[body[0]] = int.from_bytes(body[1:], "little")
            case 80 | 81:
                self._kill(*OUTPUTS)
            case 82 if body[1]:
                self.endless.add(body[0])
                self._start({body[0]})
            case 82:
                self.endless.discard(body[0])
                self._kill(body[0])
            case 90 if body[0] == 1:
                self.card[body[2:]] = deepcopy(self.settings)
        return b"\x01" if op in (73, 74, 75, 76, 79, 82) else b""

    def _start(self, outputs: set[int]) -> None:
        self._remembered |= outputs & set(self.runs)
        if new := {output: self._plan(output) for output in outputs - set(self.runs)}:
            self.runs |= new
            step = math.gcd(*(ticks for run in new.values() for ticks, _ in run.levels)) or 1
            sampled = {
                output: [volts(code) for ticks, code in run.levels for _ in range(ticks // step)]
                for output, run in new.items()
            }
            self._stimulators.begin(self.now_ns, step * TICK_NS // 1000, sampled)

    def _kill(self, *outputs: int) -> None:
        for output in outputs:
            self.runs.pop(output, None)
            self._held[output] = self.settings[output][REST]
        if not self.runs:
            self._stimulators.end(self.now_ns)
        again = self._remembered & set(outputs)
        self._remembered -= again
        self._start(again)

    def _plan(self, output: int) -> Run:
        own = self.settings[output]
        lead, rest, levels = [(own[DELAY], own[REST])], own[REST], []
        if train := own[CUSTOM]:
            onsets = self._onsets[train]  # past the last point lies whatever an earlier train left
            levels.append((onsets[0], rest))
            for k, code in enumerate(self._codes[train]):
                room, last = onsets[k + 1] - onsets[k], k + 1 == len(self._codes[train])
                if room == 0 or (room < 0 and not last):  # that tick never comes
                    return Run(self.now_ns, [*lead, *levels, (own[WIDTH_1], code)], endless=True)
                width = min(own[WIDTH_1], room % 2**32)
                levels += [(width, code), (0 if last else room - width, rest)]
            if not own[LOOP]:
                return Run(self.now_ns, lead + levels, endless=False)
        else:
            second = [(own[GAP], rest), (own[WIDTH_2], own[LEVEL_2])] if own[BIPHASIC] else []
            levels = [(own[WIDTH_1], own[LEVEL_1]), *second, (own[INTERVAL], rest)]
        left = own[LENGTH]
        for ticks, code in cycle(each for each in levels if each[0]):
            lead.append((min(ticks, left), code))
            if (left := left - ticks) <= 0:
                break
        return Run(self.now_ns, lead, output in self.endless)


def _size(data: bytes) -> int:
    """Of the first message, as far as its bytes tell yet."""
    if data[0] != 213:
        return 1
    op, first = data[1:3].ljust(2, b"\0")
    if op == 90:
        return 4 + int.from_bytes(data[3:4])
    if op in (75, 76):
        return 6 + 6 * int.from_bytes(data[2:6], "little")
    return 2 + (PAYLOAD_BYTES | {74: 2 + struct.calcsize(FORMATS.get(first, "B")), 78: 1 + first}).get(op, 0)


def run(stage: Stage) -> None:
    box, cable, now_ns = Box(stage.emit, PTY_SLACK_NS), Cable(stage.folder / PORT), stage.clock.now_ns
    if stage.unsafe:  # output 2 rests at 5 V, and output 1 pulses for ever with a second trigger waiting
        box.feed(bytes([213, 74, REST, 2, 0, 192, 213, 80, 213, 82, 1, 1, 213, 77, 1]), now_ns())
    stage.set_live(box.live)
    scale = {"ma_per_volt": MA_PER_VOLT, "zero_error_mv": 6}
    stage.announce({"driver": "pulse_pal", "port": PORT, **scale, "hardware_cutoff": CUTOFF})
    try:
        while True:
            readable = select.select([stage.signals, *cable.ends[:1]], [], [], 0.02)[0]
            heard = os.read(cable.ends[0], 65536) if cable.ends and cable.ends[0] in readable else b""
            reply = box.feed(heard, now_ns())
            stage.set_live(box.live)
            if reply and cable.ends:
                os.write(cable.ends[0], reply)
            for caught in os.read(stage.signals, 64) if stage.signals in readable else b"":
                if caught == signal.SIGUSR1:
                    (cable.pull if cable.ends else cable.plug)()
                elif caught == signal.SIGUSR2:  # its USB port goes and comes back with it
                    box.power_cycle()
                    cable.pull()
                    cable.plug()
    finally:
        box.power_cycle()
        cable.pull()
