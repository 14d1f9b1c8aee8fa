import json
import re
from pathlib import Path

import pytest

import rowpack
from standins.model import answering, versioned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PROMPT = "What is it about?\n{text}"
THEMES = ["late", "late", "rude", "dear"]
TABLE = {"text": [f"{THEMES[n % 4]} item{n}" for n in range(200)] + [""] * 200}


def themer(misses=()):
    """A row's theme is its first word. The first merging overlooks the themes in `misses`."""

    def model(request):
        messages = request if isinstance(request, list) else request.messages
        whole = "\n".join(message["content"] for message in messages)
        labels = re.findall(r"^- (\w+): ", whole, re.M)
        if "Merge them" in whole:
            themes = re.findall(r"^- (\w+) \(\d+\)", whole, re.M)
            names = labels + themes if labels else [t for t in themes if t not in misses]
            found = [{"name": name, "meaning": f"=It is\n{name}."} for name in names]
            return json.dumps({"labels": [*found, {"name": "Other", "meaning": "Rest."}]})
        fitting = [*labels, "other"] if labels else THEMES
        return answering(lambda row: next((w for w in fitting if w in row), "other"))(messages)

    return model


def test_labels_are_tried_on_fresh_rows_and_refined_while_many_fit_none():
    found = rowpack.discover(TABLE, PROMPT, themer(["dear"]), n=3, sample=40)
    assert (found.rounds, found.unfitted, len(found.table)) == (2, 0, 40)
    assert found.choices["dear"] == "It is dear." and list(found.choices)[-1] == "other"
    assert found.labels[0].name == "late" and sum(x.share for x in found.labels) == pytest.approx(1)
    for label in found.labels[:-1]:
        assert len(label.examples) == 3
        assert all(text in TABLE["text"] and label.name in text for text in label.examples)
    first = rowpack.discover(TABLE, PROMPT, themer(["dear"]), sample=40, rounds=1)
    assert "still fit no label" in str(first.notes)
    assert not set(first.table["text"].to_pylist()) & set(found.table["text"].to_pylist())


def test_a_store_serves_a_second_search_and_the_run_that_follows(folder):
    model, options = versioned(themer()), {"sample": 20, "store": "store"}
    assert rowpack.discover(TABLE, PROMPT, model, preview=True, **options).packed.calls >= 3
    assert not Path("store").exists()
    first, again = (rowpack.discover(TABLE, PROMPT, model, **options) for _ in range(2))
    assert (again.choices, again.usage.calls, again.notes) == (first.choices, 0, [])
    job = rowpack.Job(PROMPT, model, choices=first.choices)
    assert job.preview(TABLE, store="store").asked == 180


def test_forgetting_a_row_erases_its_theme_from_the_merging_too(folder):
    table = {"text": [f"late item{n}" for n in range(8)]}

    def model(messages):
        if "general theme" in messages[0]["content"]:
            return answering(lambda row: row.replace("item", "theme"))(messages)
        if "Merge them" in messages[-1]["content"]:
            return json.dumps({"labels": [{"name": name, "meaning": "It."} for name in "ab"]})
        return answering(lambda row: "a")(messages)

    tried = rowpack.discover(table, PROMPT, versioned(model), store="store").table["text"]
    text = min(set(table["text"]) - set(tried.to_pylist()))
    assert (theme := text.replace("item", "theme").encode()) in Path("store").read_bytes()
    assert rowpack.Store("store").forget({"text": [text]}) == 1
    assert theme not in Path("store").read_bytes()


@pytest.mark.parametrize("split", [None, 30])
@pytest.mark.parametrize("by", ["file", "text"])
def test_a_document_is_erased_from_the_store_of_a_search(by, split, folder):
    names = ["zebra", "yak", "emu", "gnu"]
    texts = ["\n\n".join(f"late, says {name} {n}." for n in range(4)) for name in names]
    table = {"file": [f"{name}.txt" for name in names], "text": texts}
    found = rowpack.discover(table, PROMPT, versioned(themer()), split=split, output="l.csv")
    assert found.table.column_names == ["text", "label"]
    assert b"zebra" in found.store.read_bytes()
    assert rowpack.Store("l.csv").forget({by: table[by][:1]}) == 1
    assert b"zebra" not in found.store.read_bytes() and b"yak" in found.store.read_bytes()


def test_a_search_that_is_stored_foretells_no_cost(serve, command, save):
    asking = [save("text\n" + "\n".join(TABLE["text"][:24])), "-p", PROMPT, "--price", "1,5"]
    asking += ["-m", "m", "--base-url", serve(themer()).url]
    first, again = ("likely to cost" in command("discover", *asking).stderr for _ in range(2))
    assert (first, again) == (True, False)


def test_a_cap_says_what_was_spent():
    """The first pack is too dear, and the small one after it would fit."""
    model = rowpack.Model(themer(), price=rowpack.Price(1, 5))
    with pytest.raises(rowpack.RunStopped, match=r"\$0 is spent") as stop:
        rowpack.discover(
            {"text": TABLE["text"][:44]}, PROMPT, model, rows_per_prompt=20, max_cost=0.002
        )
    assert stop.value.partial.usage.calls == 0


def test_one_cap_holds_all_the_steps(serve):
    server = serve(themer(["dear"]), price=rowpack.Price(1000, 0))
    whole = rowpack.discover(TABLE, PROMPT, server.model, sample=40).usage.cost
    with pytest.raises(rowpack.RunStopped, match="max_cost") as stop:
        rowpack.discover(TABLE, PROMPT, server.model, sample=40, max_cost=0.9 * whole)
    spent = server.input_tokens / 1000 - whole
    assert 0 < spent <= 0.9 * whole and stop.value.partial.usage.cost == pytest.approx(spent)


@pytest.mark.parametrize("name", ["labels.csv", "labels.txt", "labels.json", "labels.xlsx"])
def test_the_command_writes_a_file_that_choices_takes(serve, command, save, name):
    asking = [save("text\n" + "\n".join(TABLE["text"][:24])), "-p", PROMPT]
    asking += ["-m", "m", "--base-url", serve(themer()).url]
    done = command("discover", *asking, "-n", 3, "-o", name)
    assert done.status == 0 and b"late: It is late.\n        late item" in done.stdout
    done = command("run", *asking, "--choices", f"@{name}", "-o", "out.csv")
    assert done.status == 0 and "rude item2,rude,true" in Path("out.csv").read_text()


def test_what_cannot_work_says_why(save):
    with pytest.raises(rowpack.InputError, match="needs 4 rows with text"):
        rowpack.discover({"text": ["a", "", "b", " "]}, PROMPT, themer())
    with pytest.raises(rowpack.ArgumentError, match="place of the input"):
        rowpack.discover(save("text\na\n"), PROMPT, versioned(themer()), output="in.csv")
    with pytest.raises(rowpack.OutputError, match="Cannot write"):
        rowpack.discover(TABLE, PROMPT, themer(), sample=4).save("no folder/labels.txt")
    with pytest.raises(rowpack.RunStopped, match="no answer that could be used"):
        rowpack.discover(TABLE, PROMPT, answering(lambda row: "theme"), sample=4)
