"""Reads the settings that shape RHX's wideband signal."""

from stimloop.firmware_bridge.device import Amplifier, DeviceFault, Lead
from stimloop.firmware_bridge.drivers.rhx.link import Link, Waits, number
from stimloop.firmware_bridge.drivers.rhx.pulses import SETTLE_US

SETTINGS = (
    "ActualLowerBandwidthHertz",
    "ActualUpperBandwidthHertz",
    "DSPEnabled",
    "ActualDSPCutoffFreqHertz",
    "NotchFilterFreqHertz",
    "UseFastSettle",
    "ActualLowerSettleBandwidthHertz",
    "HeadstageGlobalSettle",
    "UseMedianReference",
)


def read_amplifier(link: Link, names: dict[int, str], recorded: tuple[int, ...]) -> Waits[Amplifier]:
    """`names` are the channels', by electrode."""
    held = dict(zip(SETTINGS, (yield from link.get(*SETTINGS)), strict=True))
    references = yield from link.get(*(f"{names[electrode]}.reference" for electrode in recorded))
    leads = []
    for electrode, reference in zip(recorded, references, strict=True):
        settled_by: tuple[int, ...] = (electrode,)
        if held["HeadstageGlobalSettle"] == "True":
            settled_by = _on_port(names[electrode][0], names)
        leads.append(Lead(electrode, _electrodes(reference, names), settled_by))
    notch, dsp_hz = held["NotchFilterFreqHertz"], number(held["ActualDSPCutoffFreqHertz"])
    settle_hz = number(held["ActualLowerSettleBandwidthHertz"])
    return Amplifier(
        low_cutoff_hz=number(held["ActualLowerBandwidthHertz"]),
        dsp_cutoff_hz=dsp_hz if held["DSPEnabled"] == "True" else None,
        high_cutoff_hz=number(held["ActualUpperBandwidthHertz"]),
        notch_hz=None if notch == "None" else round(number(notch)),
        settle_us=SETTLE_US,
        settle_cutoff_hz=None if held["UseFastSettle"] == "True" else settle_hz,
        median_reference=held["UseMedianReference"] == "True",
        leads=tuple(leads),
    )


def _electrodes(reference: str, names: dict[int, str]) -> tuple[int, ...]:
    """RHX writes a reference as Hardware, ALL, PORT B, or channels such as A-005,B-031."""
    if reference.lower() == "hardware":
        return ()
    if reference == "ALL":
        return tuple(names)
    if reference.startswith("PORT "):
        return _on_port(reference[-1].lower(), names)
    known = {name.upper(): electrode for electrode, name in names.items()}
    if not set(reference.split(",")) <= set(known):
        raise DeviceFault(f"RHX has the unknown reference {reference}; choose it again in its window")
    return tuple(known[name] for name in reference.split(","))


def _on_port(port: str, names: dict[int, str]) -> tuple[int, ...]:
    return tuple(electrode for electrode, name in names.items() if name.startswith(port))
