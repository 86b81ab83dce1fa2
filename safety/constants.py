"""What the gate and its clients must agree on. It imports nothing, so that `stimloop stop` starts at once."""

UNBOUNDED = 2**62  # for a measure of strength that has no limit
MAX_NOTE = 1000  # characters that the gate keeps of a note
HEARD = "heard"  # the data of a refusal that came after the gate had done all it could with an event
