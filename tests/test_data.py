import json
import sys
import types
from collections import Counter
from itertools import islice

import pytest
from datasets import Dataset, IterableDataset
from helpers import ROOT, format_of

from hf_selfprove import RewardSystem, SelfProveError, make_dataset, verify
from hf_selfprove.config.codecs import codec_of, new_tokenizer
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.datasets import LazyDataset, indexed_rows
from hf_selfprove.data.rows import crop_rows, transcript_rows
from hf_selfprove.data.splits import InputSource, split_of
from hf_selfprove.systems.gcd.system import Gcd, Pair


def split(a, b):
    return split_of(Gcd(), Pair(a=a, b=b))


def test_splits_are_ninety_five_five_and_never_change():
    counts = Counter(split(a, b) for a in range(200) for b in range(a))
    assert counts == {"train": 17925, "validation": 1007, "test": 968}


def test_order_and_signs_do_not_move_a_pair_to_another_split():
    assert all(split(a, b) == split(-b, a) == split(b, -a) for a in range(40) for b in range(40))


def test_a_range_with_no_held_out_input_is_refused():
    with pytest.raises(SelfProveError, match="No input up to 1 falls in"):
        InputSource(Gcd(), {"uniform": 1}, 1, "test" if split(1, 1) == "train" else "train").take(1)


def test_streamed_and_materialised_rows_agree():
    stream, table = make_dataset("gcd", split="test", seed=3), make_dataset("gcd", split="test", samples=600, seed=3)
    assert isinstance(stream, IterableDataset) and isinstance(table, Dataset)
    assert list(islice(stream, 600)) == table.to_list()
    assert table.to_list() != make_dataset("gcd", split="test", samples=600, seed=4).to_list()
    assert all(split(**row["input"]) == "test" and verify("gcd", row)["verified"] for row in table)


def test_a_row_is_a_function_of_its_index():
    metadata, system = format_of(load_recipe("gcd/quickstart"))
    source = InputSource(Gcd(), metadata.distribution, metadata.bound, "train")
    first, second = (
        indexed_rows(codec_of(metadata, system, new_tokenizer(metadata, system)), "transcripts", source, 4)
        for _ in range(2)
    )
    in_order = [first[index] for index in range(1100)]
    assert [second[index] for index in (1099, 3, 600)] == [in_order[index] for index in (1099, 3, 600)]


def test_loss_falls_on_the_provers_tokens_only(toy_systems):
    metadata, system = format_of(load_recipe("gcd/tl", ["system=guess", "format={}"]))
    tokenizer = new_tokenizer(metadata, system)
    (row,) = transcript_rows(codec_of(metadata, system, tokenizer), system.input_type(n=47), "key")
    words = tokenizer.convert_ids_to_tokens(row["input_ids"])
    trained = [word for word, label in zip(words, row["labels"], strict=True) if label != -100]
    challenges = [words[index + 1] for index, word in enumerate(words) if word == "?"]
    assert words[:3] == ["4", "7", "="] and len(challenges) == 3
    assert trained == [word for digit in ["7", *challenges] for word in (digit, "<eos>")]


@pytest.mark.parametrize("pair", [(0, 5), (4, 2), (6765, 4181), (9999, 1)])
def test_crops_cover_the_transcript_and_never_train_without_context(pair):
    metadata, system = format_of(load_recipe("gcd/quickstart"))
    codec, x = codec_of(metadata, system, new_tokenizer(metadata, system)), Pair(a=pair[0], b=pair[1])
    whole = transcript_rows(codec, x, "key")[0]
    covered = set()
    for crop in crop_rows(codec, 4, x, "key"):
        size = len(crop["input_ids"])
        start = next(i for i in range(len(whole["labels"])) if whole["input_ids"][i : i + size] == crop["input_ids"])
        covered |= {start + index for index, label in enumerate(crop["labels"]) if label != -100}
        assert set(crop["labels"][: len(codec.prompt(x))]) == {-100}
    assert covered == {index for index, label in enumerate(whole["labels"]) if label != -100}


def test_make_dataset_splits_a_list_as_it_does_a_file(tmp_path):
    inputs = [{"a": a, "b": 12} for a in range(200)]
    (tmp_path / "rows.json").write_text(json.dumps(inputs))
    listed, filed = (
        make_dataset("gcd", inputs=each, split="test", samples=30) for each in (inputs, tmp_path / "rows.json")
    )
    assert listed.to_list() == filed.to_list() and {row["b"] for row in listed["input"]} == {12}
    with pytest.raises(SelfProveError, match="`inputs=`, row 2"):
        make_dataset("gcd", inputs=[{"a": 1, "b": 2}, {"a": 1}], samples=1)
    with pytest.raises(SelfProveError, match=r"fit|up to"):
        make_dataset("gcd", inputs=[{"a": 10**30 + n, "b": 2} for n in range(9)], samples=1)


def test_a_scripts_own_system_makes_rows_with_no_warning(monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "__main__", script := types.ModuleType("__main__"))
    exec((ROOT / "examples/bipartite.py").read_text(), vars(script))
    assert next(iter(make_dataset(script.Bipartite(), "prompts")))["input"]["edges"]
    assert LazyDataset([{"system": script.Bipartite}], 1)[0]["system"] is script.Bipartite
    assert not recwarn.list


def test_a_system_that_is_defined_in_a_function_streams_with_no_warning(recwarn):
    class Local(Gcd):
        pass

    assert next(iter(make_dataset(Local(), "prompts")))["input"].keys() == {"a", "b"} and not recwarn.list


def test_a_reward_functions_rows_may_be_bare_prompts_as_in_evaluate():
    prompts = [f"{n} + 1 =" for n in range(20)]
    made = make_dataset(RewardSystem(lambda completions: [1.0]), "prompts", inputs=prompts, samples=5)
    assert len({row["prompt"][0]["content"] for row in made} & {*prompts}) == 5
