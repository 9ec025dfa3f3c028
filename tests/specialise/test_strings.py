"""Strings are data, unless the code needs their values."""

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive

X = np.arange(4.0)
WORDS = [f"w{k}é{'ab' * k}😀" for k in range(24)]


def plans_for(function, calls):
    fast = recursive.script(function, require_native=True)
    for arguments in calls:
        np.testing.assert_equal(fast(*arguments), function(*arguments))
    return fast.misses


def edit_distance(a, b):
    previous = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        current = [i]
        for j, right in enumerate(b, 1):
            current.append(min(previous[j] + 1, current[-1] + 1, previous[j - 1] + (left != right)))
        previous = current
    return previous[-1]


def edit_table(a, b):
    d = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(len(a) + 1):
        for j in range(len(b) + 1):
            if i == 0 or j == 0:
                d[i][j] = i + j
            else:
                cost = 0 if a[i - 1] == b[j - 1] else 1
                d[i][j] = min(d[i - 1][j] + 1, d[i][j - 1] + 1, d[i - 1][j - 1] + cost)
    return d[-1][-1]


def edit_rows(a, b):
    if len(a) < len(b):
        a, b = b, a
    previous = list(range(len(b) + 1))
    for i in range(len(a)):
        row = [i + 1] + [0] * len(b)
        for j in range(len(b)):
            row[j + 1] = min(previous[j + 1] + 1, row[j] + 1, previous[j] + (a[i] != b[j]))
        previous = row
    return previous[-1]


@pytest.mark.parametrize("function", [edit_distance, edit_table, edit_rows])
def test_one_plan_takes_all_long_strings(function):
    pairs = [("kitten" * 20, "sitting" * 17), *zip(WORDS[8:], WORDS[:7:-1], strict=True)]
    assert plans_for(function, pairs) == 1


def test_a_label_that_is_passed_through_takes_no_plan_of_its_own():
    def measure(x, label=None):
        if label is None or not label or not isinstance(label, str):
            label = "unnamed"
        return {"label": label, "value": x.sum(), "size": len(label)}

    assert plans_for(measure, [(X, word) for word in ["a", *WORDS, ""]]) == 2


def test_a_mode_still_picks_its_code():
    table = {"double": 2.0, "half": 0.5}

    def apply(x, mode):
        if mode == "pair":
            return x, x
        if mode.startswith("n"):
            return getattr(np, mode)(x)
        return x * table[mode if x[0] < 1 else "half"]

    modes = ["double", "pair", "negative", "half", "pair", "double"]
    assert plans_for(apply, [(X, mode) for mode in modes]) == 4


def test_comparing_many_words_with_a_constant_takes_a_plan_for_each_outcome():
    def weigh(x, word):
        return x * 2 if word in ("the", WORDS[3]) else x

    assert plans_for(weigh, [(X, word) for word in WORDS]) == 3


def test_characters():
    def scan(text):
        vowels = digits = runs = total = 0
        last = ""
        for c in reversed(text):
            vowels += c in "aeiou"
            digits += "0" <= c <= "9"
            runs += c != last
            total += ord(c)
            last = c
        return vowels, digits, runs, chr(total % 1000), last, text[-1], text[7]

    texts = ["hello, world", *WORDS[4:10], "short", ""]
    assert assert_same_behaviour(scan, lambda: [(text,) for text in texts]).fully_native


def test_a_loop_that_needs_its_letters_is_unrolled():
    weights = {"a": 1.0, "b": 2.0, "c": 4.0}

    def weigh(x, text):
        for c in text:
            x = x + weights[c] * c.islower()
        return x

    assert plans_for(weigh, [(X, "abcabc"), (X, "ccbbaab"), (X, "abcabc")]) == 2


def test_slices_and_sums_of_many_strings():
    def search(text, pattern):
        hits = 0
        for i in range(-3, len(text) + 3):
            hits += text[i : i + len(pattern)] == pattern
        return hits, "<" + text[-50:] + pattern[:-1] + text[5:2]

    assert plans_for(search, [(word, word[3:6]) for word in WORDS]) <= 14


def test_letters_as_keys():
    places = {"a": 0, "b": 1, "é": 2}

    def tally(text):
        counts = np.zeros(4)
        for c in text:
            counts[places.get(c, 3)] += 1 + (c in places)
        return counts, places[text[-2]]

    texts = [*WORDS[8:12], "x" * 20]
    assert assert_same_behaviour(tally, lambda: [(text,) for text in texts]).fully_native


def test_a_list_of_words():
    def count(words, wanted):
        hits = 0
        for word in words:
            hits += (word == wanted) + len(word)
        return hits

    assert plans_for(count, [(WORDS[k:], WORDS[12]) for k in range(8)]) <= 2
