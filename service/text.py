"""What a person typed: as a number, or as text that cannot act on a terminal."""

import math

# Control characters, line separators, and the marks that reverse the direction of text.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_AS_SPACES = dict.fromkeys(_UNSAFE, " ")
_AS_ESCAPES = {code: f"\\u{code:04x}" for code in _UNSAFE if code >= 0x20}


def printable(text: str) -> str:
    """On one line."""
    return text.translate(_AS_SPACES)


def escaped_json(text: str) -> str:
    """JSON itself escapes only the first 32."""
    return text.translate(_AS_ESCAPES)


def number(text: str, what: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if "_" in text or not math.isfinite(value):
        raise ValueError(f"{what} must be a number with a decimal point if any, not {text!r}")
    return value
