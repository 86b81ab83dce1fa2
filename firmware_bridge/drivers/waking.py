"""For a driver whose next step is due as soon as the gate has heard any waiting stop."""

import os

ALWAYS_READABLE = os.eventfd(1)  # to return from `wake_on`
