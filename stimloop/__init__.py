"""Closed-loop Bayesian tuning of neurostimulation."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for this would slow every quick verb
if TYPE_CHECKING:
    from stimloop.daemon.client import Client
    from stimloop.daemon.study.schema import Study
    from stimloop.daemon.tables.warm_start import read_trials
    from stimloop.models.measures.base import Measure
    from stimloop.models.measures.recorded import Epoch, Recorded, Window
    from stimloop.models.optimizer import Optimizer

__all__ = ["Client", "Epoch", "Measure", "Optimizer", "Recorded", "Study", "Window", "read_trials"]

# Loaded on first use, so that the gate and the quick verbs never pay for torch.
_HOMES = {
    "Client": "daemon.client",
    "Measure": "models.measures.base",
    **dict.fromkeys(("Epoch", "Recorded", "Window"), "models.measures.recorded"),
    "Optimizer": "models.optimizer",
    "Study": "daemon.study.schema",
    "read_trials": "daemon.tables.warm_start",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'stimloop' has no attribute {name!r}")
    return getattr(import_module(f"stimloop.{_HOMES[name]}"), name)
