"""Running a page of the manual from top to bottom, as its reader would.

| On the page | Here |
|---|---|
| A `python` block | It runs |
| An `sh` block | Its `rowpack` lines run. `# exits with 3` gives a status other than 0 |
| An `output` block | The block before it printed this. A last line of `...` leaves the rest out |
| `<!-- save: FILE -->` and a block | The block is saved as that file |
| `<!-- table: FILE -->` and a table | The file starts with these rows, in these columns |
| `<!-- check: FILE [PERSON] -->` | A person goes through that review sheet |
"""

import io
import re
import shlex
import textwrap
from contextlib import redirect_stdout
from pathlib import Path

import openpyxl
from typer.testing import CliRunner

from rowpack.cli.commands import app
from rowpack.tables import as_text, open_table
from standins import keywords

STEP = re.compile(
    r"^```(?P<language>python|sh|output)\n(?P<code>.*?)^```"
    r"|^<!-- save: (?P<saved>\S+) -->\n+```\w+\n(?P<content>.*?)^```"
    r"|^<!-- table: (?P<file>\S+) -->\n+(?P<table>(?:\|[^\n]*\n)+)"
    r"|^<!-- check: (?P<sheet>\S+) (?:(?P<person>\w+) )?-->",
    re.MULTILINE | re.DOTALL,
)
#: These follow from prices, rowpack's own wording and the clock.
_BILL = re.compile(
    r"\$[\d.,]*\d|[\d.,]+ (?=input|output|cached|times|s\b)|[\d,]+ calls?|(?<=tokens )\(\d+%\)"
    r"""|(?<=packed )[\d, ]+|(?:tokens|cost|calls)(?:": |=)[\d.e-]+"""
)
_WIDTH, _CELL = 100, 60


def as_run(text, name):
    """The page with this run's outputs, and each output as it is shown and as it came."""
    names, printed = {"__name__": __name__}, ""
    outputs, true_text, done = [], "", 0
    for step in STEP.finditer(text):
        language, code = step["language"], step["code"]
        if language == "python":
            with redirect_stdout(io.StringIO()) as stream:
                exec(compile(code, name, "exec"), names)
            printed = stream.getvalue()
        elif language == "sh":
            printed = ""
            for line in re.findall(r"^rowpack (.*)", code.replace("\\\n", " "), re.M):
                arguments = shlex.split(line, comments=True)
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                status = re.search(r"# exits with (\d)|$", line)[1] or 0
                assert result.exit_code == int(status), result.output
                printed += result.output
        elif step["saved"]:
            Path(step["saved"]).write_text(step["content"], "utf-8")
        elif step["sheet"]:
            _check(step["sheet"], step["person"])
        else:
            part = "code" if language else "table"
            true = _like(code, printed) if language else _table(step["file"], step["table"])
            outputs.append((step[part], printed if language else true))
            true_text, done = true_text + text[done : step.start(part)] + true, step.end(part)
    return true_text + text[done:], outputs


def says_the_same(shown, true):
    """Whether each sentence that is shown was printed, and in this order."""
    shown, true = (_BILL.sub("#", " ".join(each.split())) for each in (shown, true))
    sentences = re.split(r"(?<=\.) ", shown.removesuffix("...").strip())
    return bool(shown) and bool(re.search(".*".join(map(re.escape, sentences)), true))


def _like(shown, printed):
    wrapped = (
        textwrap.wrap(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False) or [""]
        for indent, line in re.findall(r"^(?=( *))(.*)\n", printed, re.M)
    )
    lines = [line for each in wrapped for line in each]
    if shown.endswith("...\n"):
        lines = [*lines[: shown.count("\n") - 1], "..."]
    return "".join(f"{line}\n" for line in lines)


def _table(file, shown):
    head, rule, *rows = shown.splitlines()
    with open_table(file) as source:
        table = source.table().slice(0, len(rows))
    columns = (as_text(table[name.strip()]).to_pylist() for name in head.strip("|").split("|"))
    cells = (
        [textwrap.shorten(cell or "", _CELL, placeholder=" …") for cell in row]
        for row in zip(*columns, strict=True)
    )
    return "\n".join([head, rule, *(f"| {' | '.join(row)} |" for row in cells), ""])


def _check(file, person):
    """Fill in each label. A sheet of tickets is not blind, so its rows are ticked too."""
    book = openpyxl.load_workbook(file)
    head, *rows = book.active.rows
    lists = book.active.data_validations.dataValidation
    for row in rows:
        cells = {name.value: cell for name, cell in zip(head, row, strict=True)}
        text = cells["message" if "message" in cells else "text"].value
        for name in cells.keys() & {"answer", "topic", "theme"}:
            (listed,) = (each.formula1 for each in lists if cells[name].coordinate in each.sqref)
            cells[name].value = keywords.persons_label(text, _labels(book, listed), person)
        if "message" in cells:
            cells["checked"].value = "yes"
    book.save(file)


def _labels(book, formula):
    sheet, _, cells = formula.partition("!")
    return [cell.value for cell in book[sheet][cells][0]]
