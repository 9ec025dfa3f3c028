"""Counts verdicts, so that a clean run also shows how much it compared."""

import collections


class Tally:
    def __init__(self):
        self.rows = collections.defaultdict(collections.Counter)
        """For all programs, for each route and for each feature."""
        self.refusals = collections.Counter()

    def add(self, tags, verdict, seconds=0.0):
        for tag in ("all", *tags):
            self.rows[tag].update(
                programs=1,
                failed=int(bool(verdict.fault)),
                refused=int(bool(verdict.refusal)),
                compared=int(verdict.calls > 0),
                native=int(verdict.plans > 0),
                moved=int(verdict.has_moved),
                calls=verdict.calls,
                raised=verdict.raised,
                gradients=verdict.gradients,
                seconds=seconds,
            )
        if verdict.refusal:
            self.refusals[f"{tags[0]}: {verdict.refusal}"] += 1

    def __str__(self):
        columns = list(self.rows["all"])
        lines = [" " * 24 + "".join(f"{name:>10}" for name in columns)]
        for tag, row in sorted(self.rows.items(), key=lambda item: -item[1]["programs"]):
            lines.append(f"{tag:24}" + "".join(f"{row[name]:10.0f}" for name in columns))
        lines += [f"{count:6} refused by {it}" for it, count in self.refusals.most_common(10)]
        return "\n".join(lines)
