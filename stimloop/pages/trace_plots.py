"""The latest trial's recording, with the windows that its measures use."""

from collections.abc import Iterator

import numpy as np

from stimloop.daemon.recording.readings import Cut, cathodic, pulse_length_s, pulse_times_s
from stimloop.daemon.study.schema import Study
from stimloop.firmware_bridge.stimulus import Stimulus, Train
from stimloop.models.problem import Measure
from stimloop.pages.canvas import BLUE, GREEN, GREY, RED, Plot, sheet

COLUMNS = 1500  # of a long trace
MOST_SWEEPS = 20


def traces(study: Study, cut: Cut, train: Stimulus, caption: str) -> Iterator[Plot]:
    if study.recording.ecg_channel:
        yield _ecg(study, study.recording.ecg_channel, cut, train, caption)
    for name, spec in study.measures().items():
        if spec.evoked and isinstance(train, Train) and len(cathodic(train, pulse_times_s(train))):
            yield _evoked(name, spec, cut, train, caption)


def _ecg(study: Study, channel: int, cut: Cut, train: Stimulus, caption: str) -> Plot:
    samples_uv, length_s = cut.samples_uv[channel - 1], train.duration_us / 1e6
    # Each column's extremes, so that no beat falls between the points drawn, and a gap stays a gap.
    starts = np.arange(0, len(samples_uv), -(-len(samples_uv) // COLUMNS))
    ends_uv = np.column_stack([edge.reduceat(samples_uv, starts) for edge in (np.minimum, np.maximum)])
    with sheet(height_in=2.7, wide=True) as page:
        axes = page.axes
        axes.plot(np.repeat(starts / cut.rate_hz - cut.start_s, 2), ends_uv.ravel(), color="black", lw=0.6)
        for rule in (each.heart_rate for each in study.measures().values() if each.kind == "heart_rate"):
            axes.axvspan(-rule.baseline_s, 0, color=GREEN, alpha=0.12, lw=0, label="baseline")
            axes.axvspan(
                *rule.window_s or (0, length_s), color=BLUE, alpha=0.18, lw=0, label="measuring window"
            )
        axes.plot(
            [0, length_s],
            [1, 1],
            c=RED,
            lw=5,
            transform=axes.get_xaxis_transform(),
            label="train",
            solid_capstyle="butt",
        )
        axes.set(xlabel="time from the train's start (s)", ylabel="µV")
        axes.margins(x=0)
        page.legend()
        return page.plot("Latest ECG", caption)


def _evoked(name: str, spec: Measure, cut: Cut, train: Train, caption: str) -> Plot:
    assert spec.evoked is not None
    (low_ms, high_ms), samples_uv = spec.evoked.span_ms, cut.samples_uv[(spec.channel or 1) - 1]
    offsets = np.arange(round(2 * high_ms * cut.rate_hz / 1000) + 1)
    onsets = np.rint((cut.start_s + cathodic(train, pulse_times_s(train))) * cut.rate_hz).astype(int)
    sweeps_uv = np.pad(samples_uv, (0, len(offsets)), constant_values=np.nan)[onsets[:, None] + offsets]
    times_ms = offsets / cut.rate_hz * 1000
    with sheet(height_in=2.9, wide=True) as page:
        axes = page.axes
        axes.axvspan(low_ms, high_ms, color=BLUE, alpha=0.18, lw=0, label="measuring window")
        axes.plot(times_ms, sweeps_uv[:MOST_SWEEPS].T, color=GREY, alpha=0.4, lw=0.5)[0].set_label("pulses")
        axes.plot(times_ms, sweeps_uv.mean(axis=0), color="black", label=f"mean of {len(onsets)}")
        # The artefact is far larger than the response, and is left to run off the plot.
        later_uv = sweeps_uv[:, times_ms >= max(low_ms / 2, 1000 * pulse_length_s(train))]
        if (later_uv := later_uv[np.isfinite(later_uv)]).size and (span_uv := np.ptp(later_uv)):
            axes.set_ylim(later_uv.min() - span_uv / 4, later_uv.max() + span_uv / 4)
        axes.set(xlabel="time after the pulse (ms)", ylabel="µV", xlim=(0, 2 * high_ms))
        page.legend()
        tissue = "nerve" if spec.kind == "ecap" else "muscle"
        return page.plot(f"Latest {tissue} trace: {name}", f"{caption} As recorded, with its artefact.")
