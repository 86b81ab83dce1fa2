"""The emulated card and NI's driver beneath the Python package. Errors are ValueError("code: text")."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from stimloop.hil.devices.remote_input import Stimulators
from stimloop.hil.output import Off, On

NAME, MA_PER_VOLT = "Dev1", (2.0, 2.0)
RANGES_V, BITS = (5.0, 10.0), 16


@dataclass
class Task:
    owner: int  # a process id
    outputs: list[int] = field(default_factory=list)  # from 1
    most_v: float = RANGES_V[-1]
    step_ns: int = 0  # 0 with no clock: a write then takes effect at once
    samples: int | None = None  # None if it is continuous
    buffer: list[list[float]] = field(default_factory=list)
    began_ns: int | None = None
    generated: int = 0
    idles_at_zero: bool = False


class Card:
    def __init__(self, emit: Callable[[On | Off], None], now_ns: Callable[[], int]) -> None:
        self._stimulators, self._now_ns, self._ids = Stimulators(MA_PER_VOLT, emit), now_ns, count()
        self.tasks: dict[int, Task] = {}
        self.volts = {1: 0.0, 2: 0.0}
        self.timebase_ns, self.simulated, self.has_idle_setting = 50, False, False

    @property
    def live(self) -> bool:
        return any(self.volts.values()) or any(map(_playing, self.tasks.values()))

    def advance(self) -> None:
        for task in filter(_playing, self.tasks.values()):
            assert task.began_ns is not None
            task.generated = (self._now_ns() - task.began_ns) // task.step_ns
            at = task.generated
            if task.samples is not None and task.generated >= task.samples:
                task.generated, at = task.samples, task.samples - 1
                self._stimulators.end(task.began_ns + task.samples * task.step_ns)
            self.volts |= {output: own[at % len(own)] for output, own in _by_output(task).items()}

    def clear_tasks_of(self, gone: Callable[[int], bool]) -> None:
        for id in [id for id, task in self.tasks.items() if gone(task.owner)]:
            self.clear(id)

    def power_cycle(self) -> None:
        self.reset()
        self.volts = dict.fromkeys(self.volts, 0.0)

    def play_for_ever(self, owner: int) -> None:
        """As another program might."""
        self.add(id := self.create(owner), f"{NAME}/ao0,{NAME}/ao1", 10)
        self.set_clock(id, 1000, None)
        self.write(id, [[1, 2], [2, 1]], True)

    # What the stand-in calls.

    def describe(self, name: str) -> dict[str, object]:
        if name != NAME:
            raise ValueError(f"-200220: there is no device {name}")
        return {"type": "USB-EMULATED", "serial": 0x1234ABC, "simulated": self.simulated, "ranges": RANGES_V}

    def reset(self) -> None:
        self.clear_tasks_of(lambda _: True)

    def create(self, owner: int) -> int:
        self.tasks[id := next(self._ids)] = Task(owner)
        return id

    def add(self, id: int, names: str, most_v: float) -> int:
        known, task = {f"{NAME}/ao{output - 1}": output for output in self.volts}, self._task(id)
        for name in names.split(","):
            self.describe(name.partition("/")[0])
            if name not in known:
                raise ValueError(f"-200170: there is no channel {name}")
            task.outputs.append(known[name])
        task.most_v = most_v
        return BITS

    def set_idle(self, id: int, at_zero: bool) -> None:
        if not self.has_idle_setting:
            raise ValueError("-200452: the device does not support that property")
        self._task(id).idles_at_zero = at_zero

    def set_clock(self, id: int, rate_hz: float, samples: int | None) -> None:
        task = self._task(id)
        task.step_ns, task.samples = round(1e9 / rate_hz / self.timebase_ns) * self.timebase_ns, samples

    def rate_hz(self, id: int) -> float:
        return 1e9 / self._task(id).step_ns

    def write(self, id: int, data: list[list[float]], start: bool) -> int:
        task = self._task(id)
        code_v = min(each for each in RANGES_V if each >= task.most_v) / 2 ** (BITS - 1)
        if any(other.buffer for other in self.tasks.values() if other is not task):
            raise ValueError("-50103: another task holds the outputs")
        if any(abs(each) > task.most_v for own in data for each in own):
            raise ValueError("-200561: a sample is out of range")
        task.buffer = [[round(each / code_v) * code_v for each in own] for own in data]
        if start:
            self.start(id)
        return len(data[0])

    def start(self, id: int) -> None:
        task = self._task(id)
        if not task.step_ns:
            self.volts |= {output: own[-1] for output, own in _by_output(task).items()}
            return
        task.began_ns, samples = self._now_ns(), range(task.samples or len(task.buffer[0]))
        volts = {output: [own[k % len(own)] for k in samples] for output, own in _by_output(task).items()}
        self._stimulators.begin(task.began_ns, task.step_ns // 1000, volts)

    def progress(self, id: int) -> tuple[bool, int]:
        """Whether it is done, and the samples so far."""
        self.advance()
        return not _playing(task := self._task(id)), task.generated

    def clear(self, id: int) -> None:
        """The outputs stay where they were, unless the task says otherwise."""
        self.advance()
        if _playing(self._task(id)):
            self._stimulators.end(self._now_ns())
        if (task := self.tasks.pop(id)).idles_at_zero:
            self.volts |= dict.fromkeys(task.outputs, 0.0)

    def _task(self, id: int) -> Task:
        if id not in self.tasks:
            raise ValueError("-88709: the task was aborted, or its device removed")
        return self.tasks[id]


def _playing(task: Task) -> bool:
    return task.began_ns is not None and task.generated != task.samples


def _by_output(task: Task) -> dict[int, list[float]]:
    return dict(zip(task.outputs, task.buffer, strict=True))
