from enum import Enum


class AcquisitionType(Enum):
    FINITE = 10178
    CONTINUOUS = 10123


class AOIdleOutputBehavior(Enum):
    ZERO_VOLTS = 12526
    MAINTAIN_EXISTING_VALUE = 12528
