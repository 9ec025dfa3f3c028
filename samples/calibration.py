"""Dict attributes, overloads and exported methods: per-sensor calibration curves."""

from typing import Final, overload

import numpy as np

from recursive import export

CURVES = {"inlet": [0.02, -0.3, 1.1, -2.4, 25.0, -40.0], "outlet": [0.4, 24.0, -38.5]}


class Calibration:
    limit: Final = 150.0
    curves: dict[str, np.ndarray]
    offsets: dict[str, float]

    def __init__(self, curves: dict[str, list[float]] = CURVES) -> None:
        """Each curve lists a polynomial's coefficients, highest power first."""
        self.curves = {sensor: np.array(curve) for sensor, curve in curves.items()}
        self.offsets = dict.fromkeys(curves, 0.0)

    @overload
    def convert(self, sensor: str, raw: float) -> float: ...
    @overload
    def convert(self, sensor: str, raw: np.ndarray) -> np.ndarray: ...
    def convert(self, sensor: str, raw: float | np.ndarray) -> float | np.ndarray:
        curve = self.curves[sensor]
        value: float | np.ndarray = raw * 0.0
        for i in range(len(curve)):
            value = value * raw + curve[i]
        return value - self.offsets[sensor]

    def forward(self, sensor: str, raw: np.ndarray) -> np.ndarray:
        clipped: np.ndarray = np.clip(self.convert(sensor, raw), -self.limit, self.limit)
        return clipped

    @export
    def tare(self, sensor: str, raw: float) -> None:
        """Make this reading the sensor's zero."""
        self.offsets[sensor] += float(self.convert(sensor, raw))

    @export
    def sensors(self) -> list[str]:
        return sorted(self.curves)


def example(rng: np.random.Generator) -> tuple[Calibration, tuple[str, np.ndarray]]:
    return Calibration(), ("inlet", rng.uniform(0, 5, 256))
