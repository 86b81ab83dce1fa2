"""What the Pulse Pal and NI-DAQmx drivers share: quantising, the scale, and the tACS study."""

import math
import re
import sys
from operator import mul
from subprocess import PIPE, Popen

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimloop.firmware_bridge.drivers import device_settings
from stimloop.firmware_bridge.stimulus import Sine, SineChannel
from stimloop.hil.output import On, OutputReader
from stimloop.hil.rig.bench import Bench
from stimloop.hil.rig.monitor import Monitor
from stimloop.hil.rig.sine_monitor import judge, lobes
from stimloop.hil.waveform import Sampled
from stimloop.safety.dummy_load import NOBODY_CONNECTED
from stimloop.service.errors import Refusal
from stimloop.simulate.demo import rehearse

TABLES = {
    "pulse_pal": {"driver": "pulse_pal", "port": "x", "ma_per_volt": [0.2, 0.21], "zero_error_mv": 6},
    "nidaqmx": {"driver": "nidaqmx", "name": "Dev1", "ma_per_volt": [2, 2.1], "zero_error_mv": 2},
}
each_device = pytest.mark.parametrize("device", TABLES)


def edited(text, **values):
    for key, value in values.items():
        text, count = re.subn(rf"(?m)^{key} = .*$", f"{key} = {value}", text)
        assert count
    return text


def currents_na(settings, sine, electrode):
    code_na = settings.dac().code_v * settings.ma_per_volt[electrode - 1] * 1e6
    return [code * code_na for code in settings.codes(sine, electrode)]


@each_device
@given(
    electrode=st.integers(1, 2),
    steps=st.integers(0, 79),
    millihz=st.integers(0, 100_000),
    lag=st.integers(0, 359_999),
    duration_ms=st.integers(2, 2000),
    ramp_ms=st.integers(1, 500),
)
def test_no_sine_exceeds_its_peak_or_leaves_charge(
    device, electrode, steps, millihz, lag, duration_ms, ramp_ms
):
    settings, channel = device_settings(TABLES[device]), SineChannel(electrode, steps * 25_000, lag)
    sine = Sine((channel,), millihz, duration_ms * 1000, ramp_ms * 1000)
    codes = settings.codes(sine, electrode)
    assert (sum(codes), codes[-1], len(codes)) == (0, 0, sine.duration_us // settings.sample_us)
    assert max(map(abs, currents_na(settings, sine, electrode))) <= channel.peak_na
    assert not any(settings.codes(sine, 3 - electrode))


@each_device
@pytest.mark.parametrize("hz", [1, 16, 55, 74, 100])
@pytest.mark.parametrize("lag", [0, 30_000, 90_000])
def test_the_papers_blocks_keep_their_charge_and_pass_the_monitor(device, examples, hz, lag):
    settings, channel = device_settings(TABLES[device]), SineChannel(2, 500_000, lag)
    emitted = currents_na(settings, sine := Sine((channel,), hz * 1000, 5_000_000, 250_000), 2)
    half_cycle_fc = max(abs(sum(lobe)) for lobe in lobes(emitted)) * settings.sample_us
    assert 0.94 < half_cycle_fc / sine.phase_charge_fc(channel) <= 1.001
    limits = Monitor((examples / "tacs/rig.toml").read_text(), "O1-O2")._limits
    assert list(judge(Sampled(settings.sample_us, {2: list(map(math.trunc, emitted))}), limits)) == []


@each_device
@pytest.mark.parametrize("key", ["ma_per_volt", "zero_error_mv"])
def test_the_scale_and_the_zero_error_have_no_default(device, key):
    with pytest.raises(ValueError, match=key):
        device_settings({name: value for name, value in TABLES[device].items() if name != key})


@pytest.mark.parametrize(
    ("table", "study", "said"),
    [
        ({"ma_per_volt": [2, 2]}, {}, "fit a divider"),
        ({"ma_per_volt": [2, 2], "current_step_ua": 125}, {}, "may add 12 µA of direct current"),
        ({"sample_us": 500}, {}, "longest block"),
        (TABLES["nidaqmx"] | {"zero_error_mv": 9}, {}, "may add 18.9 µA of direct current"),
        (TABLES["nidaqmx"], {"ramp_ms": 250.2}, "ramp_ms"),
    ],
)
def test_check_refuses_what_the_device_cannot_play(cli, examples, folder, table, study, said):
    table = TABLES[table.get("driver", "pulse_pal")] | table
    lines = "".join(f"{key} = {value!r}\n" for key, value in table.items())
    montages = (examples / "tacs/rig.toml").read_text().partition("[montages")[1:]
    (folder / "rig.toml").write_text(f"[device]\n{lines}{''.join(montages)}")
    (folder / "study.toml").write_text(edited((examples / "tacs/study.toml").read_text(), **study))
    assert (
        said in cli("check", folder / "study.toml", folder / "rig.toml", "--map", "O1-O2", check=False).stderr
    )


@pytest.fixture
def brisk(examples, folder):
    """The example's rig with hardly any rest."""
    rig = (examples / "tacs/rig.toml").read_text()
    (folder / "rig.toml").write_text(edited(rig, min_rest_ms=10, max_duty_percent=100))
    return folder


@each_device
def test_the_papers_study_runs_with_no_breach(device, examples, brisk):
    study = (examples / "tacs/study.toml").read_text()
    (brisk / "study.toml").write_text(
        edited(study, train_duration_ms=700, between_blocks_s=0.1, after_answer_s=0)
    )
    assert rehearse(brisk, device, trials=2)["state"] == "finished"
    monitor, edges = (
        Monitor((brisk / "rig.toml").read_text(), "O1-O2"),
        OutputReader(brisk / "output.jsonl").read(),
    )
    for edge in edges:
        monitor.observe(edge)
    assert monitor.breaches == []
    assert sum(isinstance(edge, On) and edge.duration_us == 700_000 for edge in edges) == 4 + 2 * 2


@each_device
def test_commissioning_holds_each_scale_to_a_scope(device, brisk):
    def restart(*scales):
        bench.end("gate")
        rig.write_text(edited(rig.read_text(), ma_per_volt=list(scales)))
        bench.start("gate")

    def commission():
        """Type what a scope shows across 2 kΩ, as each question comes."""
        command = [sys.executable, "-P", "-m", "stimloop", "commission", "--dir", brisk, "--kohm", "2"]
        with Popen(
            [*command, "--montage", "O1-O2"], stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True
        ) as process:
            asked = ""
            while letter := process.stderr.read(1):
                if (asked := asked + letter).endswith('": '):
                    print(NOBODY_CONNECTED, file=process.stdin, flush=True)
                elif asked.endswith("again): "):
                    currents_na = bench.output.trains()[-1].waveform.sampled.currents_na
                    question, asked = asked, ""
                    if pad := re.search(r"Electrode (\d): mV", question):
                        seen_na = currents_na[int(pad[1])]
                        print((max(seen_na) - min(seen_na)) * 2 / 1000, file=process.stdin, flush=True)
                    else:
                        together = sum(map(mul, *currents_na.values())) > 0
                        print("Together" if together else "opposite", file=process.stdin, flush=True)
            return process.wait(), process.stdout.read()

    def assert_not_armed():
        with pytest.raises(Refusal, match="has not passed commissioning"):
            bench.arm("S01", map="O1-O2")

    with Bench(brisk, fast=False) as bench:
        bench.emulate(device)
        rig, (true, _) = brisk / "rig.toml", TABLES[device]["ma_per_volt"]
        restart(true, true * 1.25)
        bench.enroll("S01", measure=False)
        code, said = commission()
        assert code != 0
        assert re.findall(r"Electrode (\d).*WRONG", said) == ["2", "2"]
        assert_not_armed()

        restart(true, true)
        code, said = commission()
        assert (code, "Passed." in said) == (0, True)
        bench.arm("S01", map="O1-O2")

        restart(true * 1.01, true)
        assert_not_armed()
