"""Kills and freezes real processes at each step of a trial, puts things right, and audits the records."""

import os
import signal
import time
from bisect import bisect_right
from collections import Counter
from contextlib import closing
from pathlib import Path

from stimloop.daemon.session import events
from stimloop.daemon.session.journal import Journals, fold
from stimloop.firmware_bridge.stimulus import Outcome
from stimloop.hil.output import On
from stimloop.hil.rig.trial_rig import TrialRig, until
from stimloop.hil.waveform import render
from stimloop.safety import records
from stimloop.service.clock import Clock

VICTIMS = ("serve", "worker", "gate", "emulate")
PAUSE_S, TRAIN_S, FREEZE_S = 0.2, 0.3, 1.3
# Seconds after an answer is acknowledged. "sending" is about when the intent is being written.
STEPS = {
    "thinking": 0.0,
    "waiting": 0.1,
    "sending": PAUSE_S + 0.001,
    "playing": PAUSE_S + 0.1,
    "awaiting": 0.6,
}


class Gauntlet:
    def __init__(self, rig: TrialRig) -> None:
        self.rig, self.acknowledged = rig, dict[int, int]()
        self.problems: list[str] = []
        rig.start("serve")
        rig.start_session(TRAIN_S, PAUSE_S, trials=5000)

    def strike(self, victim: str, how: signal.Signals, after_s: float) -> None:
        rig = self.rig
        self._answer()
        pid = rig.processes["serve" if victim == "worker" else victim].pid
        if victim == "worker":
            pid = int(until(Path(f"/proc/{pid}/task/{pid}/children").read_text))
        time.sleep(after_s)
        if how == signal.SIGKILL and victim != "worker":
            rig.kill(victim)
            rig.start(victim)
        else:
            os.kill(pid, how)
        if how == signal.SIGSTOP:
            time.sleep(FREEZE_S)
            if victim != "emulate" and any(isinstance(edge, On) for edge in rig.edges()[-1:]):
                self.problems.append(f"output was still on with {victim} frozen")
            os.kill(pid, signal.SIGCONT)
        if victim != "worker":  # everything else must latch
            until(lambda: rig.client.status()["state"] == "paused" and not rig.gate("status")["armed"], 10)
        self._answer()

    def audit(self) -> list[str]:
        self.rig.client.finish()
        found, intents, outcomes = list(self.problems), [], {}
        for event in self.rig.ledger():
            if isinstance(event, records.Intent):
                intents.append(event)
            elif isinstance(event, records.Settled):
                outcomes[intents[-1].id] = event.outcome
        emitted: Counter[str] = Counter()
        for on in self.rig.trains():
            intent = intents[bisect_right([each.at_ns for each in intents], on.at_ns) - 1]
            emitted[intent.id] += 1
            if render(intent.train) != on.waveform or outcomes[intent.id] == Outcome.NOT_DELIVERED:
                found.append(f"the train at {on.at_ns} ns is not counted in the ledger")
        played: Counter[int] = Counter()
        with closing(Journals(self.rig.folder, Clock()).log()) as log:
            history = list(fold(log))
        for _, record in history:
            if isinstance(record.event, events.Sending):
                played[record.event.trial] += emitted.pop(record.event.id, 0)
        trials = history[-1][0].trials
        found += [f"{id} came out, and is not in the journal" for id in emitted]
        found += [
            f"trial {number} was delivered {times} times" for number, times in played.items() if times > 1
        ]
        for number, response in self.acknowledged.items():
            if trials[number - 1].response != response or not played[number]:
                found.append(f"the answer to trial {number} was lost, or is to no stimulus")
        return found + self.rig.breaches()

    def _answer(self) -> None:
        """Answer one trial, arming and resuming if that is needed."""

        def awaited() -> int | None:
            status = self.rig.client.status()
            if status["state"] == "paused":
                self.rig.gate("stop")
                self.rig.arm_load()
                self.rig.client.resume()
            trial = status["pending"]
            return trial["number"] if trial and trial["stage"] == "awaiting" else None

        number = until(awaited)
        self.rig.client.respond(number, number % 8)
        self.acknowledged[number] = number % 8
