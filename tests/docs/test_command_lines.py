"""The real parser accepts each `shardctl` command line in the manual's code blocks.

No command is run, so the files that a line names need not exist.
"""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from shardctl.cli.main import cli

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]

COMMAND_START = re.compile(
    r"""
    (?: ^\s* (?:-\s+)? (?:(?:run|command|script):\s+)?  # a line, or a step of a pipeline
      | [|;&({]\s*                                      # or what follows a shell operator
    )
    (?:\w+=\S*\s+)*                                     # variables for this command
    shardctl\s
    """,
    re.VERBOSE,
)
CI_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")
SHELL_OPERATORS = "|;&<>()"
REDIRECTED_STREAM = re.compile(r"(?<=\s)\d(?=>)")
LANGUAGES_WITHOUT_COMMANDS = {"ini", "json", "mermaid", "python", "toml"}


def command_lines_in(markdown):
    """Yield the words after `shardctl` of each command."""
    for block in MarkdownIt().parse(markdown):
        if block.type not in ("fence", "code_block") or block.info in LANGUAGES_WITHOUT_COMMANDS:
            continue
        lines = block.content.replace("\\\n", " ").splitlines()
        if any(line.startswith("$ ") for line in lines):  # The other lines are output.
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        for line in lines:
            for start in COMMAND_START.finditer(line):
                # Shell completion calls shardctl without any words.
                if words := words_of_first_command(line[start.end() :]):
                    yield words


def words_of_first_command(text):
    text = CI_EXPRESSION.sub("$VALUE", text)
    text = REDIRECTED_STREAM.sub("", text)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=SHELL_OPERATORS)
    lexer.whitespace_split = True
    return list(takewhile(lambda word: word.strip(SHELL_OPERATORS), lexer))


def parse(words):
    """Raise `click.UsageError` where `shardctl` would, but call no command."""
    command, context = cli, None
    while True:
        words_of_subcommand = []
        if isinstance(command, click.Group):
            names = command.list_commands(click.Context(command))
            own_words = list(takewhile(lambda word, names=names: word not in names, words))
            words, words_of_subcommand = own_words, words[len(own_words) :]
        context = click.Context(command, parent=context, **command.context_settings)
        context.allow_extra_args = False
        if words or not words_of_subcommand:
            parse_own_words(command, context, words)
        if not words_of_subcommand:
            return
        name, *words = words_of_subcommand
        command = command.get_command(context, name)


def parse_own_words(command, context, words):
    try:
        # A group would keep an unknown word for later, as the name of a subcommand.
        if isinstance(command, click.Group):
            click.Command.parse_args(command, context, words)
        else:
            command.parse_args(context, words)
    except click.exceptions.Exit:  # --help and --version end the parsing in good order.
        pass


@pytest.fixture(autouse=True)
def _accept_missing_files_and_shell_variables(monkeypatch):
    convert = click.Parameter.type_cast_value

    def convert_unless_variable(parameter, context, value):
        if isinstance(value, str) and "$" in value:
            return value
        return convert(parameter, context, value)

    monkeypatch.setattr(click.Parameter, "type_cast_value", convert_unless_variable)
    monkeypatch.setattr(click.Path, "convert", lambda _type, value, _parameter, _context: value)


def refusals_in(markdown):
    refusals = []
    for words in command_lines_in(markdown):
        try:
            parse(words)
        except click.UsageError as error:
            refusals.append(f"shardctl {shlex.join(words)}: {error.format_message()}")
    return refusals


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_line_is_accepted(page):
    refusals = refusals_in(page.read_text(encoding="utf-8"))
    assert not refusals, "\n".join(refusals)


@pytest.mark.parametrize(
    "line",
    [
        "shardctl plot",
        "shardctl run --shards 2",
        "shardctl run --timeout soon",
        "shardctl import",
        "shardctl store purge",
        "shardctl store --store a.json rename only-one",
        "$ shardctl merge --format yaml",
        "SHARDCTL_JOBS=2 shardctl run \\\n  --nonsense",
        "list-tests | shardctl plan --nonsense > share.txt",
        "  - run: shardctl run --nonsense ${{ matrix.shard }}",
    ],
)
def test_the_check_refuses_a_wrong_line(line):
    assert len(refusals_in(f"```\n{line}\n```")) == 1


def test_the_check_reads_only_the_words_that_shardctl_would_get():
    block = """```console
$ shardctl plan --shards "$N" --durations gone.json -- -m "not slow" 2>log | head -1  # it's short
shardctl has printed this
$ pip install shardctl && shardctl --version
```"""
    assert list(command_lines_in(block)) == [
        ["plan", "--shards", "$N", "--durations", "gone.json", "--", "-m", "not slow"],
        ["--version"],
    ]
    assert refusals_in(block) == []
