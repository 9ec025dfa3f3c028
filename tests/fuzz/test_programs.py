"""The quick run of the fuzzer. `make fuzz` is the long one."""

from fuzz.programs import programs
from fuzz.trial import check
from hypothesis import HealthCheck, Phase, given, settings


def test_generated_programs_behave_as_in_python():
    verdicts = []

    @settings(
        max_examples=30,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def compare(source):
        verdicts.append(check(source))

    compare()
    # Programs that all raised, or never left the base tier, would prove little.
    assert sum(v.fully_native for v in verdicts) > len(verdicts) / 3
    assert sum(v.raised for v in verdicts) < sum(v.calls for v in verdicts) / 3
