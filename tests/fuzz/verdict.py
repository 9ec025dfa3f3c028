"""What came of one program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    fault: str = ""
    """Empty if all agreed. The first line says what kind of fault it is."""
    calls: int = 0
    """Those that were compared with Python."""
    raised: int = 0
    plans: int = 0
    """How many were built. With none, only the base tier or an export has run."""
    has_moved: bool = False
    """Whether a call went from quick code to optimised code within a loop."""
    refusal: str = ""
    gradients: int = 0
    """Those that were compared with finite differences."""


def agreed(observations, **details):
    raised = sum(facts["raised"] is not None for facts in observations)
    return Verdict(calls=len(observations), raised=raised, **details)


def refused(places, observations=()):
    """A refusal is no fault if it names a line."""
    assert places and all(place.span for place in places), f"a refusal with no line: {places}"
    return agreed(observations, refusal=places[0].message)
