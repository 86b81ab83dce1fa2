"""Judges each wave of an ECG: by its strength, its shape, the noise around it and its place in the rhythm."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter, percentile_filter

from stimloop.models.arrays import Bools, Floats
from stimloop.models.signals.qrs import ALIKE, BLUNT, DISTINCT, Pattern, Waves, in_place_of_p_and_t, p_or_t

FULL, TALL, WEAK = 0.55, 0.3, 0.17  # shares of a beat's strength
CLEAR, CLEAR_IF_ALIKE, FAINT = 6.5, 4.5, 2.0  # clarities; a typical peak of noise is faint
SAME, SIMILAR = (
    0.97,
    0.8,
)  # correlations with a resting beat: one that no P wave has, and one that noise leaves
ROUGH = 0.2  # a roughness that a burst of muscle noise passes, however short
GAP = 1.4  # an interval of this many usual ones may lack a beat


class Verdict(NamedTuple):
    """One entry for each wave. Each of the first four sets holds the one before it."""

    times_s: Floats
    sure: Bools  # a beat by its own look
    trusted: Bools  # a beat by its look and its place in the rhythm together
    likely: Bools  # the best guess
    possible: Bools
    doubtful: Bools  # the best guess may be wrong about it, either way
    copy: Bools  # it has the very shape of a resting beat
    share: Floats  # of a beat's strength
    error_s: Floats  # by which its time may be off


class _Looks(NamedTuple):
    """What each wave shows by itself."""

    share: Floats  # of a beat's strength
    likeness: Floats  # to the nearest resting beat
    full: Bools
    tall: Bools
    normal: Bools  # full, and like a resting beat
    alike: Bools
    copy: Bools
    distinct: Bools  # from the noise around it
    clear: Bools


def judge(found: Waves, pattern: Pattern, dented: Bools, size: Floats | float) -> Verdict:
    """`dented` flags the waves that a pulse was cut out of, and `size` is a beat's strength at each wave."""
    times_s, clarity, wave = found.times_s, found.clarity, _looks(found, pattern, dented, size)
    eligible, early = _places(found, pattern, wave)
    possible = eligible & (wave.copy | (wave.share > max(WEAK, 0.8 * pattern.above_other)))

    shrunken = wave.copy & (wave.share > max(WEAK, pattern.above_other))
    outsize = ~wave.alike & (wave.share >= 6)
    sure = eligible & ~early & (shrunken | (wave.full & wave.clear & ~outsize))

    likely = sure | (eligible & ~early & wave.tall & wave.distinct)
    extra = _extra(times_s, likely, pattern)
    likely &= sure | wave.clear | ~extra
    merit = np.minimum(wave.share, 1) * (1 + wave.likeness) * clarity
    likely = _fill(times_s, likely, possible & (merit > FAINT), merit, pattern)

    # A lesser wave counts only between sure beats, so it can never end a pause.
    since_s, until_s, usual_s = _intervals_s(times_s, sure, pattern)
    bracketed = since_s + until_s < 3.5 * usual_s
    credible = ((wave.tall | dented) & wave.clear) | (wave.normal & (clarity > 3))
    trusted = sure | (likely & bracketed & credible & ~early)

    taken_in_doubt = likely & ~trusted & (early | ~wave.full | ~wave.distinct)
    in_gap = _in_gap(times_s, likely, pattern)
    stands_out = clarity > np.where(wave.full | in_gap, FAINT, DISTINCT)
    # Steady interference stands out nowhere, yet it can bury every beat.
    left_in_doubt = possible & ~likely & (stands_out | (wave.full & in_gap))
    intruding = likely & extra & ~wave.normal
    doubtful = taken_in_doubt | left_in_doubt | intruding | (found.cut_off & wave.tall & ~wave.alike)

    typical = found.shapes @ pattern.shapes[0] > SIMILAR
    error_s = np.where(typical, 0.25, 2) * pattern.scale_s
    return Verdict(times_s, sure, trusted, likely, possible, doubtful, wave.copy, wave.share, error_s)


def local_size(found: Waves, pattern: Pattern) -> Floats:
    """A smallish beat's strength at each wave. Only clear beats move it, so a pause stays a pause."""
    verdict = judge(found, pattern, np.zeros(len(found.times_s), bool), pattern.size)
    tall = found.strength > max(TALL, pattern.above_other) * pattern.size
    beats = verdict.sure | (verdict.likely & tall & (found.clarity > CLEAR))
    if not beats.any():
        return np.full(len(beats), pattern.size)
    sizes = percentile_filter(found.strength[beats], 30, 9, mode="mirror")
    return np.asarray(np.interp(found.times_s, found.times_s[beats], sizes))


def _looks(found: Waves, pattern: Pattern, dented: Bools, size: Floats | float) -> _Looks:
    share, likeness = found.strength / size, (found.shapes @ pattern.shapes.T).max(axis=1)
    full, tall = share > max(FULL, pattern.above_other), share > max(TALL, pattern.above_other)
    alike, same = likeness > ALIKE, likeness > SAME
    smooth = dented | (found.roughness < np.where(alike, 1.5 * ROUGH, ROUGH))
    distinct = smooth & (found.clarity > DISTINCT)
    clear = (smooth | same) & (found.clarity > np.where(alike, CLEAR_IF_ALIKE, CLEAR))
    return _Looks(share, likeness, full, tall, alike & full, alike, same & clear, distinct, clear)


def _places(found: Waves, pattern: Pattern, wave: _Looks) -> tuple[Bools, Bools]:
    """The waves that may be beats for all their place; and those so early that they may be T waves."""
    # A normal beat may be dwarfed by an ectopic neighbour, so its shape outranks its place.
    eligible = ~p_or_t(found, pattern, TALL) | wave.normal | (wave.copy & wave.tall)
    eligible &= ~found.cut_off | (wave.full & (wave.likeness > SIMILAR))
    # A P or T wave may outgrow its beat. Only the rhythm tells such a T wave from an early ectopic beat.
    before, after = in_place_of_p_and_t(found, pattern)
    eligible &= wave.alike | ~(before & np.roll(wave.normal, -1))
    return eligible, after & np.roll(wave.normal, 1) & ~wave.alike & (found.sharpness < BLUNT)


def _intervals_s(times_s: Floats, beats: Bools, pattern: Pattern) -> tuple[Floats, Floats, Floats]:
    """For each wave, the time since a beat and until one, and the usual interval there."""
    if beats.sum() < 4:
        usual_s = np.full(len(times_s), pattern.interval_s)
    else:
        beats_s = times_s[beats]
        usual_s = np.interp(times_s, beats_s[1:], median_filter(np.diff(beats_s), 9, mode="mirror"))
    edges_s = np.concatenate([[-np.inf], times_s[beats], [np.inf]])
    after = edges_s.searchsorted(times_s)
    return times_s - edges_s[after - 1], edges_s[after] - times_s, usual_s


def _in_gap(times_s: Floats, beats: Bools, pattern: Pattern) -> Bools:
    """The waves that lie where the rhythm may lack a beat."""
    since_s, until_s, usual_s = _intervals_s(times_s, beats, pattern)
    return np.asarray((since_s + until_s > 1.3 * usual_s) & (np.minimum(since_s, until_s) > 0.3 * usual_s))


def _extra(times_s: Floats, beats: Bools, pattern: Pattern) -> Bools:
    """The beats that split an ordinary interval in two."""
    flags, at = np.zeros(len(times_s), bool), np.flatnonzero(beats)
    usual_s = _intervals_s(times_s, beats, pattern)[2]
    flags[at[1:-1]] = times_s[at[2:]] - times_s[at[:-2]] < 1.1 * usual_s[at[1:-1]]
    return flags


def _fill(times_s: Floats, sure: Bools, possible: Bools, merit: Floats, pattern: Pattern) -> Bools:
    """The sure beats, and the best of the possible ones wherever the rhythm lacks a beat."""
    since_s, until_s, usual_s = _intervals_s(times_s, sure, pattern)
    beats = sure.copy()
    wanted = np.flatnonzero(possible & ~sure & (since_s + until_s > GAP * usual_s))
    for wave in wanted[np.argsort(-merit[wanted])]:
        first, end = times_s.searchsorted(times_s[wave] + GAP * usual_s[wave] * np.array([-1, 1]))
        offsets_s = times_s[first:end][beats[first:end]] - times_s[wave]
        before_s = -offsets_s[offsets_s < 0].max(initial=-np.inf)
        after_s = offsets_s[offsets_s > 0].min(initial=np.inf)
        beats[wave] = (
            before_s + after_s > GAP * usual_s[wave] and min(before_s, after_s) > 0.4 * usual_s[wave]
        )
    return beats
