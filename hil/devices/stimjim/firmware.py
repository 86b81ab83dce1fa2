"""A StimJim into two resistors, with its firmware's traps and no I/O."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from stimloop.hil.output import Off, On
from stimloop.hil.waveform import Phase, Waveform

UA_PER_CODE, MV_PER_CODE, UA_PER_COUNT, MV_PER_COUNT = 0.1017, 0.4574, 0.85, 2.44
OFFSETS = (23, -41)  # in codes, as it finds them at boot
COMPLIANCE_MV = 13_700
VOLTAGE, CURRENT, GROUNDED = 0, 1, 3
LABELS = "Voltage output", "Current output", "No output (high-Z)", "No output (grounded)"
RULE = "-" * 34
FOREVER_US = 2**40
BANNER = (
    "Booting StimJim on Teensy 3.5!\nInitializing triggers inputs...\n"
    "ADC offsets (+-2.5V): 0.000000, 0.000000\nADC offsets (+-10V): 0.000000, 0.000000\n"
    f"current offsets: {OFFSETS[0]}, {OFFSETS[1]}\nvoltage offsets: {OFFSETS[0]}, {OFFSETS[1]}\n"
    "\nReady to go!\n\n\n"
)


@dataclass
class Slot:
    header: list[int] = field(default_factory=lambda: [3, 3, 10_000, 500_000])  # modes, period, duration
    stages: list[list[int]] = field(default_factory=list)  # two amplitudes and a length

    @property
    def pulse_ns(self) -> int:
        return 1000 * sum(stage[2] for stage in self.stages)


@dataclass
class Run:
    slot: Slot
    on: On
    period_ns: int

    @property
    def end_ns(self) -> int:
        return self.on.at_ns + 1000 * self.on.duration_us

    def begun(self, now_ns: int) -> int:
        return min(len(self.on.waveform.periods_us), (now_ns - self.on.at_ns) // self.period_ns + 1)

    def deaf_until_ns(self, now_ns: int) -> int:
        """A pulse is a busy wait inside an interrupt."""
        if self.slot.pulse_ns >= self.period_ns:
            return self.end_ns
        return now_ns - (now_ns - self.on.at_ns) % self.period_ns + self.slot.pulse_ns


def scan(text: str) -> list[int]:
    """Whole numbers between commas, as far as C's sscanf would get."""
    found = re.match(r" *-?\d+(, *-?\d+)*", text)
    return [int(each) for each in found[0].split(",")] if found else []


class Firmware:
    def __init__(self, emit: Callable[[On | Off], None]) -> None:
        self._emit, self._now_ns = emit, 0
        self.load_kohm = [1.0, 1.0]
        self._runs: dict[str, Run] = {}
        self._direct: set[int] = set()  # the outputs that carry direct current
        self.boot(0)

    def boot(self, now_ns: int) -> None:
        self._advance(now_ns)
        self._slots = [Slot() for _ in range(100)]
        self._codes, self._modes = list(OFFSETS), [GROUNDED, GROUNDED]
        for output, timer in enumerate("TU"):
            self._stop(timer)
            self._hold(output)
        self._triggers: dict[int, int] = {}
        self._typed, self._said, self.crashed = "", BANNER, False

    @property
    def live(self) -> bool:
        return bool(self._runs or self._triggers or self._direct)

    @property
    def due_ns(self) -> int | None:
        """When `feed` next has something to do."""
        waiting = [self._deaf_until_ns()] if "\n" in self._typed and not self.crashed else []
        return min([*waiting, *(run.end_ns for run in self._runs.values())], default=None)

    def feed(self, data: bytes, now_ns: int) -> bytes:
        if "\n" in self._typed and (free_ns := self._deaf_until_ns()) <= now_ns:
            self._advance(max(self._now_ns, free_ns))  # a line that waited for a pulse is read as that ends
            self._read_lines()
        self._advance(now_ns)
        self._typed += data.decode("latin-1")
        self._read_lines()
        said, self._said = self._said, ""
        return said.replace("\n", "\r\n").encode()

    def _read_lines(self) -> None:
        while not self.crashed and self._deaf_until_ns() <= self._now_ns and "\n" in self._typed:
            line, self._typed = self._typed.split("\n", 1)
            self.crashed = len(line) >= 999 or line[:1] == "D"  # each overruns a buffer
            if not self.crashed:
                self._obey(line[:1], line[1:].removesuffix("\r"))

    def rising_edge(self, bnc: int) -> None:
        if bnc in self._triggers:
            self._start("TU"[bnc], self._triggers[bnc])

    def _deaf_until_ns(self) -> int:
        return max((run.deaf_until_ns(self._now_ns) for run in self._runs.values()), default=0)

    def _advance(self, now_ns: int) -> None:
        self._now_ns = now_ns
        for timer, run in list(self._runs.items()):
            if run.end_ns <= now_ns:
                self._stop(timer)
                self._summarise(run)

    def _obey(self, letter: str, rest: str) -> None:
        first, second, third, *_ = *scan(rest), 0, 0, 0
        slot = {"S": first, "T": first, "U": first, "R": second}.get(letter, 0)
        if slot >= 100 or (letter == "S" and slot < 0):
            self._said += "Invalid PulseTrain index.\n"
        elif letter == "S":
            self._define(slot, rest)
        elif letter in ("T", "U") and slot < 0:
            self._said += f"Forcing {letter} train to stop\n"
            self._stop(letter)
        elif letter in ("T", "U"):
            self._start(letter, slot)
        elif letter == "R" and slot >= 0 and not third:
            self._triggers[first] = slot
            self._said += f"Attaching interrupt to IN{first} to run PulseTrain[{slot}]\n"
        elif letter == "R":
            self._triggers.pop(first, None)
            self._said += f"Detaching interrupt to IN{first}\n"
            self._said += f"Programming IN{first} as output that indicates activity on output {first}\n"
        elif letter in ("M", "A", "V") and first in (0, 1):
            self._set(letter, first, second)

    def _set(self, letter: str, output: int, value: int) -> None:
        code = int(value / MV_PER_CODE + OFFSETS[output]) if letter == "V" else value
        if letter == "M":
            self._modes[output] = value
            self._said += f"Set channel {output} to mode {value}\n"
        elif -(2**15) <= code < 2**15:
            self._codes[output] = code
            unit = f" mV (dac value {code})." if letter == "V" else ""
            self._said += f"Set channel {output} to amplitude {value}{unit}\n"
        else:
            self._said += f"{code} is out of range.\n"
        self._hold(output)

    def _hold(self, output: int) -> None:
        if output in self._direct:
            self._direct.remove(output)
            self._emit(Off(self._now_ns, 1))
        if current_na := self._current_na(output, self._modes[output], self._codes[output]):
            self._direct.add(output)
            phase = Phase(output + 1, 0, FOREVER_US, current_na)
            self._emit(On(self._now_ns, Waveform([0], [phase]), FOREVER_US, 0))

    def _define(self, number: int, rest: str) -> None:
        slot, (head, *triples) = self._slots[number], rest.split(";")
        given = scan(head)[1:5]
        slot.header[: len(given)] = given
        slot.header[:2] = [mode if 0 <= mode <= 3 else 3 for mode in slot.header[:2]]
        if len(given) == 4:
            slot.stages = []
            for stage in map(scan, filter(None, triples)):
                if len(stage) < 3:
                    break
                slot.stages.append(stage[:3])
            self.crashed = len(slot.stages) > 10
            for timer, run in list(self._runs.items()):
                if run.slot is slot:  # the remaining pulses take the new shape
                    left = len(run.on.waveform.periods_us) - run.begun(self._now_ns)
                    self._play(timer, slot, left, run.period_ns // 1000)
        *modes, period_us, duration_us = slot.header
        units = ["mV" if mode == VOLTAGE else "uA" for mode in modes]
        hertz = 1e6 / period_us if period_us else float("inf")
        lines = [
            RULE,
            f"Parameters for PulseTrain[{number}]",
            *(f"  mode[ch{output}]: {mode} ({LABELS[mode]})" for output, mode in enumerate(modes)),
            f"  period:    {period_us} usec ({period_us / 1e6:.3f} sec, {hertz:.3f} Hz)",
            f"  duration:  {duration_us} usec ({duration_us / 1e6:.3f} sec)",
            "\n  stage    duration     output0   output1",
            *(
                f"   {index:2}  {length_us:7} usec {first:8}{units[0]} {second:8}{units[1]}"
                for index, (first, second, length_us) in enumerate(slot.stages)
            ),
            RULE + "\n\n",
        ]
        self._said += "\n".join(lines)

    def _start(self, timer: str, number: int) -> None:
        slot = self._slots[number]
        period_us = max(slot.header[2], slot.pulse_ns // 1000, 1)
        self._said += f"\nStarted {timer} train with parameters of PulseTrain {number}\n"
        self._play(timer, slot, -(-slot.header[3] // period_us), period_us)

    def _play(self, timer: str, slot: Slot, count: int, period_us: int) -> None:
        self._stop(timer)
        phases, start_us = [], 0
        for stage in slot.stages:
            for output in (0, 1):
                if current_na := self._stage_na(slot, stage, output):
                    phases.append(Phase(output + 1, start_us, start_us + stage[2], current_na))
            start_us += stage[2]
        on = On(self._now_ns, Waveform([k * period_us for k in range(count)], phases), count * period_us, 0)
        self._runs[timer] = Run(slot, on, period_us * 1000)
        self._emit(on)

    def _stop(self, timer: str) -> None:
        if run := self._runs.pop(timer, None):
            self._emit(Off(min(self._now_ns, run.end_ns), run.begun(self._now_ns)))

    def _summarise(self, run: Run) -> None:
        self._said += f"Train complete. Delivered {len(run.on.waveform.periods_us)} pulses.\n"
        self._said += "Current/Voltage by stage: \n           Ch0                Ch1 \n"
        for index, stage in enumerate(run.slot.stages):
            self._said += f"Stage {index}"
            for output in (0, 1):
                value, step, unit = self._stage_na(run.slot, stage, output) / 1000, UA_PER_COUNT, "uA"
                if run.slot.header[output] == VOLTAGE:
                    value, step, unit = value * self.load_kohm[output], MV_PER_COUNT, "mV"
                self._said += f"{int(int(value / step) * step):6}{unit},          "
            self._said += "\n"

    def _stage_na(self, slot: Slot, stage: list[int], output: int) -> int:
        mode = slot.header[output]
        code = int(stage[output] / (UA_PER_CODE if mode else MV_PER_CODE) + OFFSETS[output])
        return self._current_na(output, mode, (code + 2**15) % 2**16 - 2**15)

    def _current_na(self, output: int, mode: int, code: int) -> int:
        kohm = self.load_kohm[output]
        per_code_ua = {VOLTAGE: MV_PER_CODE / kohm, CURRENT: UA_PER_CODE}.get(mode, 0)
        most_ua = COMPLIANCE_MV / kohm
        return int(1000 * max(-most_ua, min(most_ua, (code - OFFSETS[output]) * per_code_ua)))
