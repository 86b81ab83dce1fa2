"""From an answer to the first pulse of the next stimulus, for each driver on its emulator.

The daemon, the gate and the emulator are real processes on real sockets. Nothing is paced, and the rig asks
for no rest. The time of the pulse is the emulator's own.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from stimloop.hil.contract import DriverContract
from stimloop.hil.devices import NAMES
from stimloop.hil.rig.trial_rig import TrialRig, until
from stimloop.safety.dummy_load import DUMMY_LOAD
from stimloop.service.clock import Clock
from stimloop.service.errors import Refusal

SINES = ("pulse_pal", "nidaqmx")
WARM_UP = 2  # answers that are not timed, while the optimiser loads its code
THINK_S = 0.3  # a quick subject

COMMON = """
[response]
kind = "rating"
low = 0
high = 7
[pacing]
after_answer_s = 0
"""
PULSES = """
[parameters.current_ua]
electrodes = {electrodes}
low = 12
high = 100
step = 1
[stimulus]
pulse_width_us = 200
frequency_hz = 300
pulse_count = 50
"""
SINE = """
[parameters.frequency_hz]
low = 5
high = 50
step = 1
[stimulus]
waveform = "sine"
electrodes = {electrodes}
current_ua = 500
train_duration_ms = 2000
ramp_ms = 100
"""


def waits_ms(device: str, electrodes: list[int], answers: int, folder: Path) -> list[float]:
    sine, clock, waits = device in SINES, Clock(), []
    loose = DriverContract.rig_file.read_text().replace(
        "electrodes = [1, 2]", f"electrodes = {electrodes}", 1
    )
    (folder / "loose.toml").write_text(loose)
    (folder / "study.toml").write_text(COMMON + (SINE if sine else PULSES).format(electrodes=electrodes))
    with TrialRig(folder, folder / "loose.toml", device, "sines" if sine else "pulses") as rig:
        rig.bring_up()
        rig.start("serve")
        rig.arm_load()
        rig.client.start(folder / "study.toml", DUMMY_LOAD, seed=0, max_trials=WARM_UP + answers + 1)
        for number in range(1, WARM_UP + answers + 1):
            await_answer(rig, number)
            time.sleep(THINK_S)
            answered_ns = clock.live_ns()
            rig.client.respond(number, number % 8)
            time.sleep(THINK_S)  # looking for the pulse would take the processor from what is timed
            on = until(lambda number=number: rig.trains()[number:])[0]
            waits.append((on.at_ns - answered_ns) / 1e6)
    return waits[WARM_UP:]


def await_answer(rig: TrialRig, number: int) -> None:
    for status in rig.client.events():
        trial = status["pending"]
        if status["state"] != "running":
            raise Refusal(status["reason"])
        if trial and (trial["number"], trial["stage"]) == (number, "awaiting"):
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=NAMES, action="append", help="by default, every one")
    parser.add_argument("--answers", type=int, default=8)
    args = parser.parse_args()
    print(f"{'ms':<12}{'electrodes':>11}{'median':>9}{'worst':>9}{'answers':>9}")
    for device in args.device or NAMES:
        electrodes = list(range(1, 3 if device in (*SINES, "stimjim") else 41))
        with tempfile.TemporaryDirectory(prefix="stimloop-") as folder:
            try:
                waits = waits_ms(device, electrodes, args.answers, Path(folder))
            except Refusal as error:  # such as a missing QEMU or umockdev
                print(f"{device:<12}not timed: {error}", flush=True)
                continue
        figures = f"{statistics.median(waits):>9.1f}{max(waits):>9.1f}{len(waits):>9}"
        print(f"{device:<12}{len(electrodes):>11}{figures}", flush=True)


if __name__ == "__main__":
    main()
