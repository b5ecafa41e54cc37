"""Sorting the pytest arguments of a log, which may be a stranger's.

Only what is listed here as harmless is used unasked. pytest and its plugins have too many ways to
load code or to write files for a list of the harmful ones.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..arguments import Argument, is_inside, module_of_warning_filter, split_arguments
from ..bundled import FOLDER as BUNDLED_FOLDER
from ..installed import INSTALL_FOLDERS


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HARMLESS_SWITCHES = _names("""
    --verbose --quiet --showlocals --no-showlocals --full-trace --no-header --no-summary
    --no-fold-skipped --force-short-summary --xfail-tb --disable-warnings --disable-pytest-warnings
    --strict --strict-markers --strict-config --runxfail --setup-show --keep-duplicates
    --continue-on-collection-errors --no-cov --randomly-dont-reorganize --randomly-dont-reset-seed
    --random-order --benchmark-disable --benchmark-skip --measure
""")
_HARMLESS_WITH_VALUE = _names("""
    -k -m -r --deselect --ignore --ignore-glob --tb --capture --show-capture --color --verbosity
    --code-highlight --durations --durations-min --import-mode --assert --log-level --log-cli-level
    --dist --timeout --timeout-method --reruns --reruns-delay --randomly-seed --random-order-seed
    --random-order-bucket --hypothesis-seed --asyncio-mode --kernel-device --kernel-samples
""")
_WARNINGS = _names("-W --pythonwarnings")
_READS_PATH = _names("--op-trace")

# These said how much the run did, and where it left its reports. A repeat that obeyed them would
# stop early, choose other tests, or put its own few results in the place of the run's.
_LEFT_OUT_SWITCHES = _names("""
    -- --exitfirst --lf --last-failed --ff --failed-first --nf --new-first --sw --stepwise --sw-skip
    --stepwise-skip --sw-reset --stepwise-reset --cache-clear --pdb --trace --self-contained-html
    --json-report --clean-alluredir --store-durations
""")
_LEFT_OUT_WITH_VALUE = _names("""
    -n --numprocesses --maxprocesses --max-worker-restart --maxfail --lfnf --last-failed-no-failures
    --splits --group --splitting-algorithm --durations-path --basetemp --junitxml --junit-xml
    --junit-prefix --html --json-report-file --alluredir --report-log --log-file --debug --pastebin
""")
_COVERAGE_SWITCHES = _names("--cov-append --cov-branch --no-cov-on-fail")
_COVERAGE_WITH_VALUE = _names("--cov --cov-report --cov-config --cov-context --cov-fail-under")

_LOADS_CODE = _names("-p -c --config-file -o --override-ini --rootdir --confcutdir --pdbcls")
WITH_VALUE = frozenset().union(
    _HARMLESS_WITH_VALUE,
    _WARNINGS,
    _READS_PATH,
    _LEFT_OUT_WITH_VALUE,
    _COVERAGE_WITH_VALUE,
    _LOADS_CODE,
)

_SHORT_SWITCHES = re.compile(r"-[lqsvx]+")
_BLOCKED_PLUGIN = re.compile(r"-p ?no:(?!shardctl)[\w.-]+")
"""A log may not block shardctl's plugins, one of which keeps pytest out of the logs' folder."""
_TEST_FILE = re.compile(r"test_[^.]*\.py|[^.]*_test\.py|tests?\.py")
_BUNDLED_SUITE = ["-c", str(BUNDLED_FOLDER / "pytest.ini"), f"--rootdir={BUNDLED_FOLDER}"]


@dataclass(frozen=True)
class Checkout:
    """Where the tests are to run."""

    root: Path
    downloads: Sequence[Path] = ()
    """The folders that the logs came in. Whoever wrote the logs may have put code there too."""

    def owns(self, path: Path) -> bool:
        """Whether pytest would find only the project's own code there."""
        if not is_inside(path, [self.root]):
            return False
        downloads = [folder for folder in self.downloads if not is_inside(self.root, [folder])]
        real_path = Path(os.path.realpath(path))
        if is_inside(real_path, downloads) or is_inside(Path(os.path.normpath(path)), downloads):
            return False
        parts = real_path.relative_to(os.path.realpath(self.root)).parts
        return not any(part.startswith(".") or part in INSTALL_FOLDERS for part in parts)


@dataclass
class VettedArguments:
    """A log's arguments, sorted by what a repeat of the run does with them."""

    kept: list[Argument] = field(default_factory=list)
    doubtful: list[Argument] = field(default_factory=list)
    """Those of `kept` that only the user can allow."""
    left_out: list[Argument] = field(default_factory=list)


def vet_arguments(
    arguments: Sequence[str], checkout: Checkout, folder: Path, *, keeps_coverage: bool = False
) -> VettedArguments:
    """Sort a log's arguments for a pytest that starts in `folder`."""
    vetted = VettedArguments()
    unwanted = _LEFT_OUT_SWITCHES | _LEFT_OUT_WITH_VALUE
    if not keeps_coverage:
        unwanted |= _COVERAGE_SWITCHES | _COVERAGE_WITH_VALUE
    if list(arguments[: len(_BUNDLED_SUITE)]) == _BUNDLED_SUITE:
        vetted.kept += split_arguments(_BUNDLED_SUITE, WITH_VALUE)
        arguments = arguments[len(_BUNDLED_SUITE) :]
    for argument in split_arguments(arguments, WITH_VALUE):
        if _SHORT_SWITCHES.fullmatch(argument.words[0]):
            _take_short_switches(vetted, argument.words[0])
        elif argument.option in unwanted:
            vetted.left_out.append(argument)
        elif _is_harmless(argument, checkout, folder):
            vetted.kept.append(_in_one_word(argument))
        else:
            vetted.kept.append(argument)
            vetted.doubtful.append(argument)
    return vetted


def words_of(arguments: Sequence[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument.words]


def _take_short_switches(vetted: VettedArguments, word: str) -> None:
    """Keep the switches of a word such as ``-xvs``, but for ``-x``, which would stop early."""
    if "x" in word:
        vetted.left_out.append(Argument("-x", "", ("-x",)))
    others = word.replace("x", "")
    if others != "-":
        vetted.kept.append(Argument(others, "", (others,)))


def _is_harmless(argument: Argument, checkout: Checkout, folder: Path) -> bool:
    option, value, words = argument.option, argument.value, argument.words
    # pytest reads further arguments from an @file, wherever that word stands.
    if any(word.startswith("@") for word in words) or value.startswith("-"):
        return False
    if not option:
        return _names_tests(value, checkout, folder)
    if not words[0].startswith(option):  # Other short options stand before it.
        return False
    if option in _HARMLESS_SWITCHES:
        return words == (option,)
    if words == (option,):  # It would take whatever comes next for its value.
        return False
    if option == "-p":
        return _BLOCKED_PLUGIN.fullmatch(" ".join(words)) is not None
    if option in _WARNINGS:
        return module_of_warning_filter(value) in ("", "builtins", "pytest")
    if option in _READS_PATH:
        return checkout.owns(folder / value)
    return option in _HARMLESS_WITH_VALUE


def _names_tests(word: str, checkout: Checkout, folder: Path) -> bool:
    """Whether a word that is no option can only make pytest load the project's own tests."""
    file = word.partition("::")[0]
    path = folder / file
    if not (checkout.owns(path) or is_inside(path, [BUNDLED_FOLDER])):
        return False
    if os.path.isdir(path) or _TEST_FILE.fullmatch(file):
        return True
    if os.path.isfile(path) and _TEST_FILE.fullmatch(path.name):
        return True
    # pytest imports any file that an argument names, be it setup.py. And with --pyargs among the
    # project's options, a word that is no file names a module.
    return not os.path.exists(path) and not word.partition(".")[0].isidentifier()


def _in_one_word(argument: Argument) -> Argument:
    """Join an option to its value, which pytest takes for a path until the plugin is loaded."""
    if len(argument.words) == 1 or not argument.option.startswith("--"):
        return argument
    return Argument(argument.option, argument.value, (f"{argument.option}={argument.value}",))
