"""The benchmark runner works, and refuses wrong answers. No time is asserted."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import cells
from benchmarks.__main__ import PAGE, main


def test_one_model_is_measured_and_written_to_the_page(tmp_path):
    page = tmp_path / "page.md"
    shutil.copy(PAGE, page)
    flags = ["--models", "call", "--runners", "recursive", "--seconds", "0"]
    assert main([*flags, "--write", str(page)]) == 0

    text = page.read_text(encoding="utf-8")
    rows = [line.split("|")[2:-1] for line in text.splitlines() if line.startswith("| call  ")]
    assert [len(row) for row in rows] == [3, 2, 2]  # two runners, and a ratio beside the times
    assert text.endswith(PAGE.read_text(encoding="utf-8").partition("<!-- /memory -->")[2])
    assert "call" in ElementTree.parse(tmp_path / "page.svg").getroot().itertext()


@pytest.mark.parametrize("wrong", [[1.0, 2.000001], [1.0, np.nan], [[1.0, 2.0]], [1, 2]])
def test_a_wrong_value_shape_or_dtype_is_refused(wrong):
    with pytest.raises(cells.CellError, match="call 1 differs"):
        cells.check([np.array(wrong)], [np.array([1.0, 2.0])])
