"""Rows as other people's datasets have them."""

from collections import Counter

import pytest

from hf_selfprove import make_dataset


@pytest.mark.parametrize(("inputs", "samples"), [(1000, 800), (300, 250), (1400, 1200), (100, 700)])
def test_no_input_is_repeated_while_another_is_unused(inputs, samples):
    rows = [{"a": a, "b": 9973} for a in range(1, inputs + 1)]
    drawn = make_dataset("gcd", kind="prompts", inputs=rows, samples=samples)["input"]
    counts = Counter(x["a"] for x in drawn)
    assert max(counts.values()) - min(counts.values()) <= 1 and len(counts) >= min(samples, 0.8 * inputs)
    assert samples > inputs or len(counts) == samples
