"""What it costs to reach a module from Python, and to run loaded code that cannot gain.

python -m benchmarks.crossings
"""

import io
import timeit

import recursive

ROUNDS, SECONDS = 40, 0.002
TEXT = " ".join(f"W{number * 7919 % 257}," for number in range(600))


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None

    def insert(self, key):
        if key < self.key:
            self.left = self.left.insert(key) if self.left else Node(key)
        else:
            self.right = self.right.insert(key) if self.right else Node(key)
        return self


class Model:
    def __init__(self):
        self.rate = 1.0

    def empty(self):
        pass

    def count_words(self, text):
        counts = {}
        for word in text.split():
            word = word.strip(",").lower()
            counts[word] = counts.get(word, 0) + 1
        return len(counts)

    def build_tree(self, text):
        root = Node("")
        for word in text.split():
            root.insert(word)
        return root.right.key


def nanoseconds(statement: str, *models: object) -> list[float]:
    """The best time for each model, from rounds taken in turn so that noise meets all alike."""
    scopes = [{"given": model, "text": TEXT} for model in models]
    timers = [timeit.Timer(statement, "model = given", globals=scope) for scope in scopes]
    for timer in timers:
        timer.timeit(100)
    count = max(1, int(SECONDS * 100 / timers[0].timeit(100)))
    rounds = [[timer.timeit(count) for timer in timers] for _ in range(ROUNDS)]
    return [min(times) / count * 1e9 for times in zip(*rounds, strict=True)]


def main() -> None:
    scripted = recursive.script(Model(), methods=["empty", "count_words", "build_tree"])
    recursive.save(scripted, archive := io.BytesIO())
    loaded = recursive.load(io.BytesIO(archive.getvalue()))
    print("| Statement | Model | Plain, ns | Ours, ns | Ratio |\n|---|---|--:|--:|--:|")
    for statement, kind, model in [
        ("model.rate", "scripted", scripted),
        ("model.rate = 2.0", "scripted", scripted),
        ("model.empty()", "scripted", scripted),
        ("model.count_words(text)", "loaded", loaded),
        ("model.build_tree(text)", "loaded", loaded),
    ]:
        plain, ours = nanoseconds(statement, Model(), model)
        print(f"| `{statement}` | {kind} | {plain:,.0f} | {ours:,.0f} | {ours / plain:.2f} |")


if __name__ == "__main__":
    main()
