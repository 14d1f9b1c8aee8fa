from html.parser import HTMLParser

import pytest

import rowpack
from standins.model import answering

MARKUP = "<img src=x onerror=1> $a$ & $b$"


class Shown(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def results(tmp_path):
    def answer(row):
        return MARKUP

    model = answering(answer)
    model.__qualname__ = MARKUP
    job = rowpack.Job("{text}", rowpack.Model(model, version="1"))
    table = {"text": [f"{MARKUP} {number}" for number in range(12)]}
    store = tmp_path / "a&b"
    return {
        "preview": job.preview(table),
        "tuning": job.tune(table, sizes=[2], progress=False),
        "run": (run := job.run(table, store)),
        "status": rowpack.Store(store).status(),
        "scores": rowpack.score(run.table, "answer", "text"),
    }


def test_each_result_is_a_table_in_which_text_stays_text(results):
    results["run"].notes.append(MARKUP)
    for name, result in results.items():
        shown = Shown(result)
        assert "table" in shown.tags and "img" not in shown.tags, name
        assert any(MARKUP[:20] in text for text in shown.texts), name
        assert "mathjax_ignore" in result._repr_html_()


def test_a_table_has_the_figures_of_the_text(results):
    for result, usage in [
        (results["run"], results["run"].usage),
        (results["status"], results["status"].usage),
        (results["preview"], results["preview"].packed),
    ]:
        texts = Shown(result).texts
        assert str(result).splitlines()[0] in texts
        assert f"|{usage.calls}|{usage.input_tokens:,}|{usage.output_tokens:,}|" in "|".join(texts)


def test_a_preview_with_nothing_to_ask_shows_no_request():
    assert "details" not in Shown(rowpack.preview([], "{text}", answering(str))).tags
