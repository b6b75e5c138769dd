import getpass
import platform
import sys
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from ipygpu import frameworks
from ipygpu.display import commands, html, markdown, text
from ipygpu.display.page import Code, Mark, Page, Table
from ipygpu.findings import Evidence, Finding, Fix
from tests.support import needs

HOME = "USERPROFILE" if sys.platform == "win32" else "HOME"
AWKWARD = "<script>x</script> ``` *b* [a](http://e) | $HOME\\ & \"q\" 'r' !! {é}"


@pytest.fixture(autouse=True)
def author(monkeypatch):
    """Markdown takes these names out, so they must not be those of whoever runs the tests."""
    monkeypatch.setenv(HOME, "/data/people/zq7")
    monkeypatch.delenv("JUPYTERHUB_USER", raising=False)
    monkeypatch.setattr(getpass, "getuser", lambda: "zq7")
    monkeypatch.setattr(platform, "node", lambda: "node-41.lab.example")


def page_of(words):
    finding = Finding("a-code", "error", words, (Evidence("label", words),), Fix(words, (words,)))
    table = Table(words, ("", words), ((words, words),))
    mark = Mark("error", words)
    return Page(mark, words, (mark,), (Code(words, (words,)),), (finding,), (table,), (mark,), (table,), expanded=True)


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "render",
    [html.render, lambda page: MarkdownIt().enable("table").render(markdown.render(page))],
    ids=["html", "markdown"],
)
def test_values_add_no_markup(render):
    awkward, plain = Parsed(render(page_of(AWKWARD))), Parsed(render(page_of("PLAIN")))
    assert awkward.tags == plain.tags
    assert awkward.text.count(AWKWARD) == plain.text.count("PLAIN") == 18


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("Run `a <b>` (`c`), then `d`.", "Run a <b> (c), then d."),
        ("version `A_1' not found, nor `B_2' either", None),
        ("/data/`odd`/lib", None),
    ],
)
def test_html_draws_marked_code_as_code_and_leaves_other_backticks(words, shown):
    parsed = Parsed(html.render(Page(Mark("error", words))))
    assert parsed.text.strip() == f"✗{shown or words}"
    assert parsed.tags.count("code") == (3 if shown else 0)


@pytest.mark.parametrize("render", [html.render, markdown.render, text.render])
def test_control_characters_and_undecodable_bytes_are_shown_as_escapes(render):
    shown = render(page_of("a\x1b[2Jb\udcffc"))
    assert "\x1b" not in shown
    assert b"x1b" in shown.encode()


@pytest.mark.parametrize("word", ["home", "server", "tensorflow"])
def test_a_word_of_the_report_is_not_taken_for_a_name(monkeypatch, word):
    monkeypatch.setenv(HOME, f"/workspace/{word}")
    advice = "pip install tensorflow, restart the Jupyter server, and set CUDA_HOME="
    assert markdown.redactor(frameworks.names_and_titles())(f"{advice}/workspace/{word}/cuda") == f"{advice}~/cuda"


def test_markdown_takes_out_home_user_and_host():
    shown = markdown.render(
        page_of("/data/people/zq7/envs /scratch/zq7_env /home/other9/x NODE-41 node-41.lab.example")
    )
    assert "~/envs /scratch/<user>_env /home/<user>/x <host> <host>" in shown
    assert "/mnt/c/Users/<user>/ml" in markdown.render(page_of("/mnt/c/Users/J Q/ml"))
    assert "J Q" not in markdown.render(page_of(r"c:\users\J Q\ml"))
    assert not any(name in shown.lower() for name in ("zq7", "other9", "node-41", "lab.example", "people"))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "tcsh"])
@pytest.mark.parametrize("before", [None, "/was here"])
def test_commands_survive_the_real_shell(lab, shell, before):
    value = AWKWARD.replace("http:", "")
    lines = [
        commands.command(["printf", "%s\\n", value, "=ls", "a>=1,<2"], shell),
        commands.assign("ONE", value, shell),
        commands.prepend("MANY", [value, "/b"], shell),
        commands.unset("LANG", shell),
        "/usr/bin/printenv ONE MANY LANG",
    ]
    (lab.work / "script").write_text("\n".join(lines) + "\n")
    printed = lab.run(needs.program(shell), "script", MANY=before).stdout.splitlines()
    assert printed == [value, "=ls", "a>=1,<2", value, ":".join(filter(None, [value, "/b", before]))]
