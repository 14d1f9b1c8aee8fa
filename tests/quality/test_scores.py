import csv
import random
from collections import Counter
from statistics import mean

import krippendorff
import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import rowpack
from standins.command import rowpack as command


def noisy(truths, labels, right, chance):
    return [each if chance.random() < right else chance.choice(labels) for each in truths]


@pytest.mark.parametrize("seed", range(4))
def test_the_figures_are_scikit_learns(seed):
    chance = random.Random(seed)
    truths = chance.choices("abcd", [9, 5, 2, 1], k=200)
    answers = noisy(truths, "abce", 0.7, chance)
    scores = rowpack.score({"said": [*answers, "a"], "true": [*truths, None]}, "said", "true")
    assert scores.rows == 200
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(truths, answers))
    assert scores.kappa == pytest.approx(metrics.cohen_kappa_score(truths, answers))
    theirs = metrics.precision_recall_fscore_support(truths, answers, zero_division=0)
    np.testing.assert_allclose(list(scores.by_label.values()), np.transpose(theirs))
    assert scores.macro_f1 == pytest.approx(theirs[2].mean())
    ours = [[scores.confusion[truth][said] for said in "abcde"] for truth in "abcd"]
    assert ours == metrics.confusion_matrix(truths, answers)[:4].tolist()
    assert scores.wrong["row"].to_pylist() == [n + 1 for n in range(200) if truths[n] != answers[n]]


def test_several_labels_to_a_row():
    chance = random.Random(0)
    truths = [chance.sample("abc", chance.randrange(3)) for _ in range(100)]
    answers = noisy([each[::-1] for each in truths], truths, 0.6, chance)
    table = pa.table({"said": answers, "true": ["; ".join(each) or "none" for each in truths]})
    scores = rowpack.score(table, "said", "true")
    true, said = map(MultiLabelBinarizer(classes=list("abc")).fit_transform, (truths, answers))
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(true, said))
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(true, said, average="macro"))


def test_spellings_of_a_label_match_and_no_answer_is_wrong():
    table = {"said": [1, 2, None, 10], "true": ["1.0", " 2", "2", "1"]}
    scores = rowpack.score(table, "said", "true")
    assert scores.accuracy.value == 0.5
    assert scores.confusion == {1: {1: 1, 10: 1}, 2: {2: 1, "(no answer)": 1}}


@pytest.mark.parametrize(("old", "finding"), [(0.5, "is better"), (0.8, "not surely")])
def test_two_columns_compared(old, finding):
    chance = random.Random(1)
    truths = chance.choices("abc", k=300)
    columns = {"new": noisy(truths, "abc", 0.8, chance), "old": noisy(truths, "abc", old, chance)}
    scores = rowpack.score(columns | {"true": truths}, "new", "true", against="old")
    accuracy = {name: metrics.accuracy_score(truths, said) for name, said in columns.items()}
    assert scores.gain.value == pytest.approx(accuracy["new"] - accuracy["old"])
    assert finding in str(scores)


def test_shares_are_ppi_pythons():
    from ppi_py import ppi_mean_ci

    chance = random.Random(0)
    truths = chance.choices("ab", [1, 3], k=3000)
    answers = noisy(truths, "a", 0.8, chance)
    scores = rowpack.score({"said": answers, "true": truths[:300] + [None] * 2700}, "said", "true")
    true, said = (np.equal(each, "a").astype(float) for each in (truths, answers))
    theirs = np.ravel(ppi_mean_ci(true[:300], said[:300], said[300:], alpha=0.05))
    assert [scores.shares["a"].low, scores.shares["a"].high] == pytest.approx(theirs, abs=1e-4)


def test_corrected_shares_cover_the_peoples(shared):
    with (shared / "data/model-labels/onet.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    said, people = (np.array([row[name] for row in rows]) for name in ("gpt4", "human"))
    table = pa.table({"said": said})
    covered, widths, labels = Counter(), [], ("E0", "E1", "E2")
    for seed in range(1000):
        is_hidden = np.random.default_rng(seed).permutation(len(rows)) >= 300
        known = table.append_column("true", pa.array(people, mask=is_hidden))
        shares = rowpack.score(known, "said", "true").shares
        for label in labels:
            covered[label] += shares[label].low <= np.mean(people == label) <= shares[label].high
            alone = 2 * 1.96 * np.std(people[~is_hidden] == label) / 300**0.5
            widths.append((shares[label].high - shares[label].low) / alone)
    assert min(covered.values()) >= 930
    assert all(mean(widths[start::3]) < 1 for start in range(3))


@pytest.mark.parametrize("level", ["nominal", "ordinal", "interval"])
def test_alpha_is_krippendorffs(level):
    chance, values = random.Random(0), [1, 2, 3, 5, 10]
    truths = chance.choices(values, k=150)
    table = {name: noisy(truths, [*values, None, None], 0.6, chance) for name in "abc"}
    alpha = rowpack.agreement(table, list(table), level)
    data = np.array(list(table.values()), float)
    assert alpha.value == pytest.approx(krippendorff.alpha(data, level_of_measurement=level))
    others = [
        krippendorff.alpha(np.delete(data, n, 1), level_of_measurement=level) for n in range(150)
    ]
    assert alpha.high - alpha.value == pytest.approx(1.976 * np.std(others) * 149**0.5, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: rowpack.score(table, "a", "empty"), "nothing to score"),
        (lambda table: rowpack.score(table, "a", "truth"), "no column 'truth'"),
        (lambda table: rowpack.agreement(table, ["a"]), "two columns"),
        (lambda table: rowpack.agreement(table, ["a", "b"], "ordinal"), "'x' is not a number"),
        (lambda table: rowpack.agreement(table, ["a", "empty"]), "two ratings"),
    ],
)
def test_what_cannot_be_scored(call, message):
    with pytest.raises(rowpack.RowpackError, match=message):
        call({"a": ["x", "y"], "b": ["x", "x"], "empty": [None, " "]})


def test_the_command(tmp_path):
    (tmp_path / "in.csv").write_text("text,answer,Label\none,a,A\ntwo,a,b\nthree,b,\n")
    done = command("score", "in.csv", "--truth", "label", "--wrong", "wrong.csv", cwd=tmp_path)
    assert done.stdout.startswith("Accuracy 50.0%") and "1 row of b got a." in done.stdout
    assert (tmp_path / "wrong.csv").read_text() == "row,text,answer,Label\n2,two,a,b\n"


def test_a_truth_from_another_table():
    table = {"id": [1, 2, 3], "said": ["a", "b", "a"]}
    gold = {"id": ["3", "2", "9"], "true": ["b", "b", "a"]}
    scores = rowpack.score(table, "said", "true", truth_from=gold, on="id")
    assert scores.rows == 2
    assert scores.wrong.to_pylist() == [{"row": 3, "id": 3, "said": "a", "true": "b"}]
    with pytest.raises(rowpack.InputError, match="Two rows with the id"):
        rowpack.score(table, "said", "true", truth_from=gold | {"id": [3, 3, 3]}, on="id")


@pytest.mark.parametrize(
    ("text", "rows", "right"),
    [
        ("said,true\nA,A*\nA*,A*", 2, 1),
        ("said,true\nCo,CO\nCO,CO", 2, 1),
        ("said,true\nCo,CO\nCo,Co", 2, 1),
        ("said,true\nham,Ham\nham,HAM", 2, 2),
        ("said,true\na,NA\na,a\nNA,a\nNA,NA", 2, 1),
        ("said,said_ok,true\nNA,true,NA\nEU,true,NA", 2, 1),
        ("said,true\n\"['a', 'b']\",\"b, a\"", 1, 1),
        ("said,true\n1.50,1.5", 1, 1),
    ],
)
def test_what_is_equal_in_a_file(text, rows, right, tmp_path):
    (tmp_path / "in.csv").write_text(text)
    scores = rowpack.score(tmp_path / "in.csv", "said", "true")
    assert (scores.rows, scores.rows - len(scores.wrong)) == (rows, right)
