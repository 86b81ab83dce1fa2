"""The rig file: the device, its electrode maps and montages with their limits, and who may use them."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import field

from stimloop.firmware_bridge.device import DeviceSettings
from stimloop.firmware_bridge.drivers import device_settings
from stimloop.safety.limits import Limits, Map, Montage, Table
from stimloop.service import settings
from stimloop.service.access import Access
from stimloop.service.errors import Refusal


class Rig(Table, frozen=True):
    device: dict[str, Any]
    maps: dict[str, Map] = field(default_factory=dict)
    montages: dict[str, Montage] = field(default_factory=dict)
    access: Access | None = None

    def __post_init__(self) -> None:
        device_settings(self.device)
        if not self.limits or self.maps.keys() & self.montages.keys():
            raise ValueError("give one or more of [maps.NAME] and [montages.NAME], each with its own name")

    @property
    def settings(self) -> DeviceSettings:
        return device_settings(self.device)

    @property
    def limits(self) -> dict[str, Limits]:
        return {**self.maps, **self.montages}


def read_rig(path: Path) -> Rig:
    """As the file is now. It is quick while the text stays the same."""
    return _parsed(settings.read_text(path), str(path))


@lru_cache(maxsize=1)
def _parsed(text: str, source: str) -> Rig:
    return settings.parse(text, Rig, source)


def choose_map(maps: dict[str, Limits], name: str | None) -> str:
    """A rig's only map need not be named."""
    if name is None and len(maps) == 1:
        return next(iter(maps))
    if name not in maps:
        raise Refusal(
            f"name one of the rig's maps or montages with --map; {settings.suggest(name or '', maps)}"
        )
    return name
