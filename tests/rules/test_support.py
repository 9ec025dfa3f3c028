import re
from pathlib import Path

from recursive.core.rules.support_page import support_page


def test_support_page_is_current():
    """Older versions of NumPy lack some of the names."""

    def entries(page):
        return {
            (title, label, name)
            for title, body in re.findall(r"## `(.*)`\n([^#]*)", page)
            for label, names in re.findall(r"\*\*(\w+):\*\*([^*]*)", body)
            for name in re.findall(r"`(\w+)`", names)
        }

    written = entries((Path(__file__).parents[2] / "docs" / "support.md").read_text())
    assert len(written) > 400
    assert entries(support_page()) <= written, "run `make docs`"
