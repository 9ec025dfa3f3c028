"""Every kind of slot, overloads, exported methods, and the message for a wrong annotation."""

from typing import Final, overload

import numpy as np
from numpy.typing import NDArray

import recursive
from recursive import Buffer, Parameter, export

Vector = NDArray[np.float64]


class Limiter:
    ceiling: Final[float] = 4.0  # a constant

    def __call__(self, x: Vector) -> Vector:
        return np.clip(x, -self.ceiling, self.ceiling)


class Mixer:
    """Mixes channels down to one, and keeps the highest level that it has given."""

    gains: dict[str, float]  # an attribute with a declared type

    def __init__(self, channels: int = 4) -> None:
        self.weights = Parameter(np.full(channels, 1 / channels))
        self.peak = Buffer(np.zeros(1))
        self.limiter = Limiter()  # a submodule
        self.gains = {"speech": 2.0, "music": 0.5}
        self.frames = 0  # an attribute whose type is inferred

    @overload
    def amplify(self, x: Vector, gain: str) -> Vector: ...
    @overload
    def amplify(self, x: Vector, gain: float) -> Vector: ...
    @export
    def amplify(self, x: Vector, gain: str | float) -> Vector:
        return self.limiter(x * (self.gains[gain] if isinstance(gain, str) else gain))

    def forward(self, frames: Vector, preset: str = "speech") -> Vector:
        mixed = self.amplify(frames @ self.weights, preset)
        self.peak[0] = max(self.peak[0], np.abs(mixed).max())
        self.frames += len(frames)
        return mixed

    @export
    def reset(self) -> None:
        self.peak[0], self.frames = 0.0, 0


def example(rng: np.random.Generator) -> tuple[Mixer, tuple[Vector]]:
    return Mixer(), (rng.standard_normal((64, 4)),)


def show_wrong_annotation() -> None:
    wrong = Mixer()
    wrong.gains["music"] = "soft"  # type: ignore[assignment]
    try:
        recursive.script(wrong)
    except recursive.ArgumentError as error:
        print(f"\nWith a string among the gains, `script` says:\n\n{error}")
