"""The verb that measures a recording in a file."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from stimloop.cli.text import report
from stimloop.daemon.tables.recording_files import MICROVOLTS, Channel, read
from stimloop.models.arrays import Floats
from stimloop.models.signals import evoked, heart
from stimloop.models.signals.trace import Unusable
from stimloop.models.signals.windows import Evoked, HeartRate
from stimloop.service.errors import Refusal

MIN_RATE_HZ, MAX_RATE_HZ = 250, 100_000
MAX_PULSES = 100_000
HEART_OPTIONS = ("baseline_s", "window_s")
EVOKED_OPTIONS = ("window_ms", "velocity_m_s", "fibre", "distance_mm", "max_noise_uv")


def measure(args: Namespace) -> None:
    is_heart = args.measure == "heart_rate"
    for name in (*EVOKED_OPTIONS, "unit") if is_heart else HEART_OPTIONS:
        if getattr(args, name) is not None:
            raise Refusal(f"{_flag(name)} does not apply to {args.measure}; leave it out")
    for name in ("rate_hz", "pulse_hz", "full_scale", "pulse_ms"):
        if getattr(args, name) is not None and getattr(args, name) <= 0:
            raise Refusal(f"{_flag(name)} must be above 0")
    channel = read(Path(args.file), args.channel, args.time, args.rate_hz)
    if not 0.999 * MIN_RATE_HZ <= channel.trace.rate_hz <= 1.001 * MAX_RATE_HZ:
        raise Refusal(
            f"{args.file}: {channel.trace.rate_hz:g} Hz is outside {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz; "
            "check the unit of time, or resample"
        )
    channel = channel._replace(trace=channel.trace._replace(full_scale=args.full_scale))
    try:
        (_heart_rate if is_heart else _evoked)(args, channel)
    except Unusable as error:
        raise Refusal(f"{args.file}: {error}") from None


def _heart_rate(args: Namespace, channel: Channel) -> None:
    pulses_s, pulse_s = _pulses_s(args, channel), (args.pulse_ms or 0) / 1000
    if args.train_s is None:
        if args.pulse_at_s or args.baseline_s is not None or args.window_s:
            raise Refusal("a change in heart rate needs the train's times; add --train-s START END")
        bpm = heart.resting(channel.trace).bpm
        beats_s = (heart.beats_s(channel.trace) + channel.first_s).round(6).tolist()
        return report(args, {"bpm": bpm, "beats_s": beats_s}, f"{bpm:.1f} bpm, {len(beats_s)} beats.")
    start_s, end_s = (time_s - channel.first_s for time_s in args.train_s)
    spec = HeartRate(**_given(args, HEART_OPTIONS))
    if start_s < spec.baseline_s - heart.SLACK_S:
        raise Refusal(
            f"{args.file}: the train starts {start_s:.4g} s into the recording, and the baseline takes "
            f"{spec.baseline_s:g} s; shorten --baseline-s"
        )
    result = heart.change(channel.trace, pulses_s, pulse_s, start_s, end_s, spec)
    rates = f"{result.baseline_bpm:.1f} before the train, {result.during_bpm:.1f} in the window"
    report(args, result._asdict(), f"Change: {result.change_bpm:+.1f} bpm ({rates}).")


def _evoked(args: Namespace, channel: Channel) -> None:
    spec, pulses_s = Evoked(**_given(args, EVOKED_OPTIONS)), _pulses_s(args, channel)
    if not len(pulses_s) or args.pulse_ms is None:
        raise Refusal("give --pulse-ms, and either --pulse-at-s or --train-s with --pulse-hz")
    if (unit := args.unit or channel.unit) is None:
        raise Refusal(f"{args.file}: the channel states no unit of voltage; add --unit uV, mV or V")
    if channel.unit not in (None, unit):
        raise Refusal(f"{args.file}: the channel is in {channel.unit}, not {unit}; leave out --unit")
    scale, trace = MICROVOLTS[unit], channel.trace
    trace = trace._replace(
        samples=scale * trace.samples, full_scale=args.full_scale and scale * args.full_scale
    )
    size = (evoked.ecap if args.measure == "ecap" else evoked.emg)(
        trace, pulses_s, args.pulse_ms / 1000, spec
    )
    data = {"peak_to_peak_uv": size.peak_to_peak, "latency_ms": size.latency_ms, "noise_uv": size.noise}
    report(
        args,
        data | {"window_ms": spec.span_ms, "pulses": len(pulses_s)},
        f"{size.peak_to_peak:.4g} µV peak to peak in {spec.span_ms[0]:.3g}-{spec.span_ms[1]:.3g} ms, "
        f"with its minimum at {size.latency_ms:.3g} ms. Noise: {size.noise:.2g} µV. Pulses: {len(pulses_s)}.",
    )


def _pulses_s(args: Namespace, channel: Channel) -> Floats:
    """From the first sample, though they are typed on the file's clock."""
    if args.train_s and args.train_s[0] >= args.train_s[1]:
        raise Refusal("--train-s takes the start and then a later end")
    if not args.pulse_hz:
        return np.array([onset_s - channel.first_s for onset_s in sorted(set(args.pulse_at_s or []))])
    if not args.train_s:
        raise Refusal("--pulse-hz needs the train's times; add --train-s START END")
    start_s, end_s = args.train_s
    if (count := np.ceil((end_s - start_s) * args.pulse_hz - 1e-9)) > MAX_PULSES:
        raise Refusal(f"that train has over {MAX_PULSES:,} pulses; measure a shorter part")
    return np.asarray(start_s - channel.first_s + np.arange(count) / args.pulse_hz)


def _given(args: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(args, name) for name in names}
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items() if v is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
