"""The gate's own loop, run here so that its coverage is measured."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from stimloop.daemon.recording.feeds import GateFeed
from stimloop.firmware_bridge.stimulus import Outcome
from stimloop.hil.output import Off
from stimloop.hil.rig.trial_rig import TrialRig, until
from stimloop.safety import server, stopping
from stimloop.safety.rig import Rig
from stimloop.service import places, settings
from stimloop.service.clock import Clock
from stimloop.service.supervision import Unsupervised


def test_ending_the_gates_process_ends_the_train(folder, examples):
    path = places.gate_socket(folder)

    def operate(rig):
        def status():
            with suppress(ValueError):
                return rig.gate("status")

        try:
            until(status)
            rig.meet_gate()
            rig.processes["emulate"].send_signal(signal.SIGSTOP)
            os.waitpid(rig.processes["emulate"].pid, os.WUNTRACED)
            assert "cut the power" in stopping.stop([path])[path]
            rig.processes["emulate"].send_signal(signal.SIGCONT)
            assert stopping.stop([path]) == {path: None}
            rig.claim()
            rig.deliver("a", rig.train(5))
            rig.hold(rig.trains)
            with closing(GateFeed(path)) as feed:
                # The first blocks may have been recorded before the train.
                rig.hold(lambda: any(block.train_began >= 0 for block in feed.read()))
        finally:
            os.kill(os.getpid(), signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    with TrialRig(folder, examples.parent / "hil/tests/rig.toml") as rig, ThreadPoolExecutor() as pool:
        rig.start("emulate", "--animal", "0")
        operator = pool.submit(operate, rig)
        with pytest.raises(SystemExit):
            server.run(folder / "rig.toml", folder, Clock(), Unsupervised())
        signal.signal(signal.SIGUSR1, previous)
        operator.result()
        assert isinstance(rig.edges()[-1], Off)
        settled, disarmed = rig.ledger()[-2:]
        assert (settled.outcome, disarmed.reason) == (Outcome.CUT_SHORT, "the gate's process ended")
        assert "cut the power" in stopping.stop([path])[path]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("max_gap_us = 100", "max_gap_us = -1", "max_gap_us = -1"),
        ("area_um2 = 2000", "area_um2 = 30000", "max_shannon_k is missing"),
        ("window_s = 86400", "window_s = 3600", "24-hour"),
        ("min_kohm = 5", 'waived = "no meter"', "or else only waived"),
        (
            "[device]",
            '[access]\ngroup = "root"\narm = ["@root"]\ndeliver = [0]\n[device]',
            "both arm and deliver",
        ),
    ],
)
def test_an_unsafe_rig_file_is_refused(rig_text, old, new, words):
    with pytest.raises(ValueError, match=words):
        settings.parse(rig_text.replace(old, new), Rig, "rig.toml")
