import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QDesktopServices, QGuiApplication, QTextCursor
from PySide6.QtTest import QTest

from app.settings import Preferences
from app.ui.kit.theme import theme
from app.ui.rich_text.markdown import MarkdownStream
from app.ui.rich_text.views import CopyButton, MarkdownView

PIECES = [
    *("word ", "**b** ", "*", "`c` ", "\n", "\n\n", "\r\n", "# ", "- ", "1. ", "2", "  ", "> "),
    *(
        "```py\n",
        "```\n",
        "x = '''\n",
        "---\n",
        "| a | b |\n|-|-:|\n",
        "| 1 | 2 |\n",
        "[l](http://a)",
    ),
]


def view_of(text):
    theme().apply(Preferences())
    view = MarkdownView("Reply")
    view.wrap_at(600)
    view.set_markdown(text)
    return view


def runs(text):
    return [run for block in MarkdownStream().blocks(text) for run in block.runs]


@example("1. a\n\n1. b", 1)
@given(st.lists(st.sampled_from(PIECES), max_size=24).map("".join), st.integers(1, 7))
def test_streaming_ends_as_if_the_text_had_come_at_once(qapp, text, step):
    streamed = view_of("")
    for end in range(0, len(text), step):
        streamed.set_markdown(text[:end], growing=True)
    streamed.set_markdown(text)
    whole = view_of(text)
    assert streamed.toHtml() == whole.toHtml()
    assert streamed.height() == whole.height()


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "From $5-$10, or US$ 3 and US$ 4",
        "$HOME/$PATH and $A:${B} and $x,$y",
        "List<String> <b>x</b> <img src='/etc/a.png'> <!-- c -->",
        "[1]: http://example.org",
    ],
)
def test_these_show_literally(qapp, text):
    assert not any(run.formula for run in runs(text))
    assert view_of(text).toPlainText() == text


@pytest.mark.parametrize(
    ("text", "tex"),
    [
        ("so $a_1 * b_2 * c$, yes", "a_1 * b_2 * c"),
        ("面积是$x^2$的", "x^2"),
        (r"so \(x\) is", "x"),
        ("Then\n$$\na\n=\n- b\n$$\nfollows", "a\n=\n- b"),
        ("- item\n  \\[\n  x\n  \\]", "x"),
    ],
)
def test_these_are_mathematics(text, tex):
    assert [run.formula for run in runs(text) if run.formula] == [tex]


def test_a_formula_is_drawn_and_copied_as_its_source_and_a_bad_one_stays_text(qtbot):
    text = r"A $\frac{1}{2}$ and $x^{\left(^^}$ and $y$"
    view = view_of(text)
    qtbot.waitUntil(lambda: view.toPlainText().count("\ufffc") == 2, timeout=30_000)
    view.selectAll()
    assert view.createMimeDataFromSelection().text() == text


@pytest.mark.qt_log_ignore("not accepted by receiving widget", extend=True)
def test_only_web_links_open_and_no_image_is_loaded(qtbot, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toString()))
    lines = ["[a](https://example.org/a)", "[b](ftp://example.org)", "![c](/tmp/c.png)", "<x:y@z>"]
    view = view_of("\n\n".join([*lines, "http://example.org/bare_(a)."]))
    qtbot.addWidget(view)
    view.show()
    assert not opened
    assert "<img" not in view.toHtml()
    for number in range(5):
        start = view.cursorRect(QTextCursor(view.document().findBlockByNumber(number))).center()
        QTest.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=start + QPoint(4, 0))
    assert opened == ["https://example.org/a", "http://example.org/bare_(a)"]


def test_code_is_coloured_and_copied_with_its_tabs(qapp):
    code = 'def f():\n\treturn """\n' + "if\n" * 30 + '"""\n\n' + "pass\n" * 300 + "end"
    text = f"```sh\nother\n```\n1. Step\n\n```python\n{code}\n```"
    colors = {(run.text.strip(), run.color) for run in runs(text)}
    assert {("def", "keyword"), ("if", "string"), ("pass", "keyword")} <= colors
    assert not {("if", "keyword"), ("pass", "string")} & colors
    view = view_of(text)
    view.findChildren(CopyButton)[1].click()
    assert QGuiApplication.clipboard().text() == code


def test_a_deep_list_loses_no_text():
    text = "".join(f"{'  ' * depth}- item\n" for depth in range(15)) + "\nafter"
    assert [run.text for run in runs(text)] == ["item"] * 15 + ["after"]


def test_tables_have_cells_and_right_to_left_text_starts_on_the_right(qapp):
    view = view_of("| a | b |\n|-|-|\n| 1<br>2 | `3` |\n\nשלום עולם\n\nHello")
    (table,) = view.document().rootFrame().childFrames()
    assert table.cellAt(1, 0).firstCursorPosition().block().text() == "1\u20282"
    starts = [view.cursorRect(view.document().find(word)).x() for word in ("ש", "H")]
    assert starts[0] > 500 > 50 > starts[1]
