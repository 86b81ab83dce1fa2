"""Heart rate from an ECG: its change under a train, and its value now."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stimloop.models.arrays import Bools, Floats, Ints
from stimloop.models.signals import artefacts, qrs
from stimloop.models.signals.trace import Trace, Unusable, at_rail, longest_run
from stimloop.models.signals.windows import HeartRate

WORK_HZ = 2000
MAX_GAP_S = 0.004  # too short to hide a mouse's QRS
MAX_FLAT_S = 0.25  # a still heart leaves noise; only a dead input leaves none
NARROW_S = 0.005  # below this scale, a bridge over a pulse can make a T wave look like a QRS
NOISE_PEAK = 8  # noise stays under this many times its background
SLACK_S = 0.05  # a recording may fall this far short of a window
LOCKED_COUNT, LOCKED_WITHIN_S, LOCKED_LATEST_S = 5, 0.0015, 0.08


class Change(NamedTuple):
    baseline_bpm: float
    during_bpm: float
    change_bpm: float


class Resting(NamedTuple):
    bpm: float
    scale_s: float  # of the QRS filter; the rest are strengths after it
    size: float  # a typical beat
    other: float  # a typical P or T wave
    threshold: float  # between the beats and everything else
    background: float


class Pulse(NamedTuple):
    bpm: float
    silent_s: float


class _Ecg(NamedTuple):
    """A trace at the working rate, with no gaps or artefacts."""

    samples: Floats
    rate_hz: float
    first_s: float
    pulses_s: Floats

    @property
    def onsets(self) -> Ints:
        return np.rint(self.pulses_s * self.rate_hz).astype(np.int64)

    def times_s(self, at: Ints) -> Floats:
        return self.first_s + at / self.rate_hz

    def part(self, start_s: float, end_s: float) -> slice:
        return slice(max(0, round(start_s * self.rate_hz)), round(end_s * self.rate_hz))


def beats_s(trace: Trace, pulses_s: ArrayLike = (), pulse_s: float = 0.0) -> Floats:
    """The R peaks. Given no pulses, it looks for trains itself. It does not judge the recording."""
    ecg = _prepare(trace, pulses_s, pulse_s)
    found = qrs.bumps(ecg.samples, ecg.rate_hz, qrs.best_scale_s(ecg.samples, ecg.rate_hz))
    return ecg.times_s(qrs.r_peaks(found, qrs.peaks(found, qrs.THRESHOLD * qrs.local_size(found))))


def change(
    trace: Trace, pulses_s: ArrayLike, pulse_s: float, start_s: float, end_s: float, spec: HeartRate
) -> Change:
    """The mean rate in the window less that before the train. A pause is a fall, not a failure."""
    before_s = (start_s - spec.baseline_s, start_s)
    during_s = (start_s + spec.window_s[0], start_s + spec.window_s[1]) if spec.window_s else (start_s, end_s)
    ecg = _prepare(trace, pulses_s, pulse_s)
    for span_s in (before_s, during_s):
        _check_samples(trace, ecg.pulses_s, pulse_s, *span_s)
    found, rest = _reference(ecg, *before_s)
    _check_noise(found, rest, ecg.part(*during_s))
    at = qrs.with_dented(found, qrs.peaks(found, rest.threshold), ecg.onsets, _dented(rest))
    times_s = ecg.times_s(qrs.r_peaks(found, at))
    suspect = _twitches(ecg, found, rest) or _locked(ecg.times_s(at), ecg.pulses_s, rest).any()
    if suspect and not _steadily_faster(times_s, ecg.pulses_s):
        raise Unusable(
            "noisy: a wave follows each pulse and passes for a beat; move the leads from the muscle"
        )
    during_bpm = mean_bpm(times_s, *during_s)
    return Change(rest.bpm, during_bpm, during_bpm - rest.bpm)


def resting(trace: Trace) -> Resting:
    """The rate with no stimulus, and what `pulse` needs to know of this ECG."""
    length_s = len(trace.samples) / trace.rate_hz
    _check_samples(trace, np.empty(0), 0.0, 0.0, length_s)
    return _reference(_prepare(trace, (), 0.0), 0.0, length_s)[1]


def pulse(trace: Trace, pulses_s: ArrayLike, pulse_s: float, reference: Resting) -> Pulse:
    """The rate at the trace's end. Whatever is not clearly a beat counts as silence."""
    length_s = len(trace.samples) / trace.rate_hz
    ecg = _prepare(trace, pulses_s, pulse_s)
    found = qrs.bumps(ecg.samples, ecg.rate_hz, reference.scale_s)
    # Noise that has grown since the reference raises the threshold. Nothing lowers it.
    background = _background(found.strength)
    threshold = reference.threshold
    if background > 1.5 * reference.background:
        threshold = max(threshold, NOISE_PEAK * background)
    at = qrs.peaks(found, threshold)
    edge = 3 * reference.scale_s * ecg.rate_hz  # a wave that is cut off looks sharp
    at = at[(at > edge) & (at < len(ecg.samples) - edge) & (found.strength[at] < 5 * reference.size)]
    if reference.scale_s < NARROW_S:
        at = at[(found.strength[at] > 1.6 * threshold) | ~qrs.under_pulse(found, at, ecg.onsets)]
    times_s = ecg.times_s(qrs.with_dented(found, at, ecg.onsets, _dented(reference)))
    times_s = times_s[~_locked(times_s, ecg.pulses_s, reference)][-4:]
    if not len(times_s):
        return Pulse(0.0, length_s)
    silent_s = length_s - float(times_s[-1])
    # With few beats, the silence before the first is an interval too, if it is the longer.
    closed_s = np.diff(times_s)
    if len(times_s) < 4 and times_s[0] > closed_s.max(initial=0):
        closed_s = np.append(times_s[0], closed_s)
    interval_s = max(closed_s.mean(), np.append(closed_s, silent_s)[-3:].mean())
    return Pulse(60 / float(interval_s), silent_s)


def mean_bpm(times_s: Floats, start_s: float, end_s: float) -> float:
    """Intervals over their time. Silence at either end counts as far as it outlasts every interval."""
    inside_s = times_s[(times_s >= start_s) & (times_s < end_s)]
    if len(inside_s) < 2:
        return 60 * len(inside_s) / (end_s - start_s)
    intervals_s = np.diff(inside_s)
    ends_s = np.array([inside_s[0] - start_s, end_s - inside_s[-1]])
    return 60 * len(intervals_s) / float(intervals_s.sum() + np.maximum(ends_s - intervals_s.max(), 0).sum())


def _steadily_faster(times_s: Floats, pulses_s: Floats) -> bool:
    """A heart can fall into step with a slower train. Twitches cannot fill the time between pulses evenly."""
    intervals_s = np.diff(times_s[(times_s >= pulses_s[0]) & (times_s <= pulses_s[-1])])
    return len(intervals_s) > 0 and intervals_s.max() < min(
        1.3 * intervals_s.min(), 0.7 * np.diff(pulses_s).min()
    )


def _twitches(ecg: _Ecg, found: qrs.Bumps, rest: Resting) -> bool:
    """Whether most pulses of one polarity are followed by a wave that could at times be taken for a beat."""
    if len(ecg.onsets) < 2 * LOCKED_COUNT:
        return False
    lags = np.arange(min(np.diff(ecg.onsets).min(), LOCKED_LATEST_S * ecg.rate_hz), dtype=np.int64)
    after = found.strength[np.clip(ecg.onsets[:, None] + lags, 0, len(found.strength) - 1)]
    typical = np.array([np.quantile(after[turn::2], 0.2, axis=0) for turn in (0, 1)])
    # It must stand out by latency too, which the heart's own waves in a fast train do not.
    return bool(typical.max(initial=0) > max(0.7 * rest.threshold, 3 * typical.min(initial=np.inf)))


def _locked(times_s: Floats, pulses_s: Floats, rest: Resting) -> Bools:
    """Which peaks keep one latency after the pulses, too densely for chance: a twitch, and not the heart."""
    locked = np.zeros(len(times_s), bool)
    if len(pulses_s) < LOCKED_COUNT:
        return locked
    period_s = float(np.median(np.diff(pulses_s)))
    latencies_s = times_s - pulses_s[np.maximum(pulses_s.searchsorted(times_s) - 1, 0)]
    # It may follow only one polarity, or be thinned out by the detector to a rate that is still too high.
    slowest_s = max(2.2 * period_s, 60 / rest.bpm / 1.3)
    during = (latencies_s > 0) & (latencies_s <= min(period_s, LOCKED_LATEST_S))
    for latency_s in np.unique(latencies_s[during].round(3)):
        alike = np.flatnonzero(during & (np.abs(latencies_s - latency_s) <= LOCKED_WITHIN_S))
        dense = (times_s[alike[LOCKED_COUNT - 1 :]] - times_s[alike[: 1 - LOCKED_COUNT]]) / (LOCKED_COUNT - 1)
        locked[alike] |= bool((dense <= slowest_s).any())
    return locked


def _prepare(trace: Trace, pulses_s: ArrayLike, pulse_s: float) -> _Ecg:
    # A plain mean, unlike a sharper filter, does not spread an artefact.
    step = max(1, int(trace.rate_hz / WORK_HZ))
    rate_hz, count = trace.rate_hz / step, len(trace.samples) // step
    with np.errstate(invalid="ignore", over="ignore"):
        samples = trace.samples[: count * step].reshape(count, step).mean(axis=1, dtype=np.float64)
    known = np.isfinite(samples)
    if not known.any():
        samples = np.zeros(max(count, 1))
    elif not known.all():
        samples = np.interp(np.arange(count), np.flatnonzero(known), samples[known])
    samples -= samples[0]
    times_s = np.asarray(pulses_s, dtype=np.float64)
    if len(times_s):
        # A little early, for an error in the times.
        onsets = np.floor(times_s * rate_hz - 0.5).astype(np.int64)
    else:
        onsets = artefacts.find(samples, rate_hz)
        times_s = onsets / rate_hz
    artefacts.remove(samples, rate_hz, onsets, pulse_s)
    return _Ecg(samples, rate_hz, (step - 1) / 2 / trace.rate_hz, times_s)


def _reference(ecg: _Ecg, start_s: float, end_s: float) -> tuple[qrs.Bumps, Resting]:
    part = ecg.part(start_s, end_s)
    found = qrs.bumps(ecg.samples, ecg.rate_hz, qrs.best_scale_s(ecg.samples[part], ecg.rate_hz))
    own = found._replace(wave=found.wave[part], strength=found.strength[part])
    at = qrs.peaks(own, qrs.THRESHOLD * float(np.median(qrs.block_peaks(own.strength, ecg.rate_hz))))
    if len(at) < 2:
        raise Unusable("flat: no heartbeat shows at rest; check the ECG leads")
    size = float(np.median(own.strength[at]))
    # The threshold must clear the P and T waves, which outlive the QRS in a heart block.
    between = own.strength.copy()
    reach = round(6 * found.scale_s * ecg.rate_hz)
    between[np.clip(at[:, None] + np.arange(-reach, reach + 1), 0, len(between) - 1)] = 0
    other = float(np.median(np.maximum.reduceat(between, at)[:-1]))
    threshold = min(max(qrs.THRESHOLD * size, 1.6 * other), 0.6 * size)
    times_s = ecg.times_s(qrs.r_peaks(own, qrs.peaks(own, threshold)) + part.start)
    rest = Resting(
        mean_bpm(times_s, start_s, end_s), found.scale_s, size, other, threshold, _background(own.strength)
    )
    _check_noise(found, rest, part)
    if not 20 <= rest.bpm <= 900:
        raise Unusable(f"noisy: {rest.bpm:.0f} bpm at rest is not a heartbeat; check the ECG leads")
    return found, rest


def _dented(rest: Resting) -> float:
    """The least that may remain of a beat after a pulse is cut out of it."""
    return max(1.4 * rest.other, 0.1 * rest.size)


def _background(strength: Floats) -> float:
    """The lower quartile, which falls between beats even at the fastest rates."""
    quarter = len(strength) // 4
    return float(np.partition(strength, quarter)[quarter])


def _check_noise(found: qrs.Bumps, rest: Resting, part: slice) -> None:
    own = found._replace(strength=found.strength[part])
    blocks = np.array_split(own.strength, max(1, round(len(own.strength) / found.rate_hz)))
    if (background := max(map(_background, blocks))) > 0.2 * rest.size:
        raise Unusable("noisy: beats do not stand out from the background; check the ECG leads")
    heights = own.strength[qrs.peaks(own, 0.75 * rest.threshold)]
    odd = int(rest.threshold > NOISE_PEAK * background)  # a quiet ECG may have one odd beat
    if (doubtful := int(np.sum(heights < 1.3 * rest.threshold))) > max(odd, 0.1 * len(heights)):
        raise Unusable(
            f"noisy: {doubtful} of {len(heights)} peaks may or may not be beats; check the ECG leads"
        )


def _check_samples(trace: Trace, pulses_s: Floats, pulse_s: float, start_s: float, end_s: float) -> None:
    rate_hz, length_s = trace.rate_hz, len(trace.samples) / trace.rate_hz
    first = max(0, round(start_s * rate_hz))
    samples = trace.samples[first : max(0, round(end_s * rate_hz))]
    where = f"between {start_s:.4g} and {end_s:.4g} s"
    if start_s < -SLACK_S or end_s > length_s + SLACK_S or len(samples) < SLACK_S * rate_hz:
        raise Unusable(f"gapped: the ECG is needed {where}, and runs from 0 to {length_s:.4g} s")
    missing = ~np.isfinite(samples)
    if longest_run(missing) > MAX_GAP_S * rate_hz or np.count_nonzero(missing) > 0.01 * len(samples):
        raise Unusable(f"gapped: {np.count_nonzero(missing) / rate_hz:.3g} s of ECG is missing {where}")
    coarse = samples[:: max(1, int(rate_hz / WORK_HZ))]
    still = longest_run(coarse[1:] == coarse[:-1]) + 1
    flat = still >= min(MAX_FLAT_S * rate_hz / len(samples), 1) * len(coarse)
    railed_s = (first + np.flatnonzero(at_rail(samples, trace.full_scale, max(3, 0.002 * rate_hz)))) / rate_hz
    early_s = 2 / min(rate_hz, WORK_HZ)
    onsets_s = np.append(-np.inf, pulses_s - early_s)
    since_s = railed_s - onsets_s[np.searchsorted(onsets_s, railed_s, side="right") - 1]
    clipped = np.count_nonzero(since_s > pulse_s + artefacts.SETTLE_S + 2 * early_s) > 0.002 * rate_hz
    if clipped and (trace.full_scale or not flat):
        raise Unusable(f"clipped: the ECG reaches the amplifier's limit {where}; lower the gain")
    if flat:
        raise Unusable(f"flat: the ECG stops changing {where}; check the leads")
