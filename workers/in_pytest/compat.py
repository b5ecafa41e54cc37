"""Every use of pytest's private names. They were checked against pytest 8.0 and 9.2."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import Any

import pytest
from _pytest.assertion import rewrite
from _pytest.mark import MarkMatcher
from _pytest.mark.expression import Expression
from _pytest.runner import SetupState

Node = pytest.Item | pytest.Collector
Rewritten = tuple[Any, CodeType]
"""What tells whether a file has changed, and its code with the asserts rewritten."""

_FIXTURE_FINISH_CODE = pytest.FixtureDef.finish.__code__
_TEARDOWN_CODE = SetupState.teardown_exact.__code__


@contextlib.contextmanager
def filtering_files(session: pytest.Session, admit: Callable[[Node], bool]) -> Iterator[None]:
    """Ask `admit` about each file, or what an argument names in one, before it is collected.

    pytest descends by calling ``session.genitems`` on each child, so standing in for that method
    lets it walk the folders by all its own rules, and stop short of some files.
    """
    descend = session.genitems
    in_file = False

    def filtered(node: Node) -> Iterator[pytest.Item]:
        nonlocal in_file
        if in_file or isinstance(node, pytest.Directory):
            yield from descend(node)
        elif admit(node):
            in_file = True
            try:
                yield from descend(node)
            finally:
                in_file = False

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(session), "genitems", filtered)
        yield


@contextlib.contextmanager
def rewriting_through(
    stand_in: Callable[[Path, Callable[[Path], Rewritten]], Rewritten],
) -> Iterator[None]:
    """`stand_in` gets each test file without valid bytecode, and pytest's way to rewrite one."""
    usual = rewrite._rewrite_test

    def replacement(file: Path, config: pytest.Config) -> Rewritten:
        __tracebackhide__ = True
        return stand_in(file, lambda path: usual(path, config))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewrite, "_rewrite_test", replacement)
        yield


def files_with_named_tests(session: pytest.Session) -> list[Path]:
    """The files in which an argument names a test. pytest imports them before it collects."""
    return [path for path, test in map(_read_argument, session._initial_parts) if test]


def name_only_files(session: pytest.Session, files: Collection[Path]) -> list[tuple[Path, str]]:
    """Cut the tests off the arguments that name some of these files. Returns what was cut off."""
    kept: list[Any] = []
    cut: list[tuple[Path, str]] = []
    for argument in session._initial_parts:
        path, test = _read_argument(argument)
        if not test or path not in files:
            kept.append(argument)
            continue
        if all(path != earlier for earlier, _ in cut):
            kept.append(_without_test(argument))
        cut.append((path, test))
    session._initial_parts = kept
    return cut


def _read_argument(argument: Any) -> tuple[Path, str]:
    """Return an argument's path, and the test that it names there, if any."""
    if isinstance(argument, tuple):  # As in pytest 8.0.
        path, parts = argument
    else:
        path = argument.path
        parts = argument.parts
    parameters = getattr(argument, "parametrization", None) or ""
    return path, "::".join(parts) + parameters


def _without_test(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return argument[0], []
    return dataclasses.replace(argument, parts=[])


def refuse_conftests(config: pytest.Config, is_refused: Callable[[Path], bool]) -> None:
    """Keep pytest from loading a conftest.py from the folders for which `is_refused` holds."""
    manager = config.pluginmanager
    usual = manager._is_in_confcutdir
    vars(manager)["_is_in_confcutdir"] = lambda folder: usual(folder) and not is_refused(folder)


def has_unknown_arguments(session: pytest.Session) -> bool:
    return bool(session._notfound)


def imported_module(node: Node | None) -> ModuleType | None:
    """A node's module. Unlike ``node.obj``, this does not repeat an import that has failed."""
    return vars(node).get("_obj") if isinstance(node, pytest.Module) else None


def own_option_names(config: pytest.Config) -> list[str]:
    """The `dest` of each option that a conftest.py has added outside any group."""
    return [option.dest for option in config._parser._anonymous.options]


def marker_matcher(text: str) -> Callable[[pytest.Item], bool]:
    """What ``-m`` selects. A malformed expression raises ValueError."""
    try:
        expression = Expression.compile(text)
    except Exception as error:  # Its class differs between releases of pytest.
        raise ValueError(getattr(error, "msg", str(error))) from None
    # pytest 8 has only the first, and pytest 9 only the second.
    if from_item := getattr(MarkMatcher, "from_item", None):
        return lambda item: expression.evaluate(from_item(item))
    return lambda item: expression.evaluate(MarkMatcher.from_markers(item.iter_markers()))


def is_plain_parameter(fixture: pytest.FixtureDef[Any]) -> bool:
    """Whether pytest has made this fixture itself, to hand a ``parametrize`` value to a test."""
    return getattr(fixture.func, "__name__", "") == "get_direct_param_fixture_func"


def shared_teardown(error: BaseException, ending: Sequence[Node]) -> Node | None:
    """The class, module or session in whose teardown an error arose; None for a test's own error.

    That happens after a test if the next lies elsewhere, and before a test that needs another
    parameter of a wide fixture. `ending` has the nodes that end with this test, the widest first.
    """
    request = None
    in_teardown = False
    for traceback in _traceback_entries(error.__traceback__):
        frame = traceback.tb_frame
        if frame.f_code is _TEARDOWN_CODE:
            in_teardown = True
        if frame.f_code is _FIXTURE_FINISH_CODE:
            request = frame.f_locals["request"]
    if request is not None and not isinstance(request.node, pytest.Item):
        node: Node = request.node
        return node
    if isinstance(error, BaseExceptionGroup):
        # pytest groups the errors of several finalizers, and each has a traceback of its own.
        for member in error.exceptions:
            if shared := shared_teardown(member, ending):
                return shared
        return None
    if request is None and in_teardown and ending:
        # Without a fixture it is a finalizer of a node, and which node is no longer known.
        return ending[0]
    return None


def _traceback_entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


@contextlib.contextmanager
def capturing(config: pytest.Config) -> Iterator[None]:
    """Descriptors 1 and 2 are pytest's capture files while this lasts."""
    capture: Any = config.pluginmanager.getplugin("capturemanager")
    capture.resume_global_capture()
    try:
        yield
    finally:
        capture.suspend_global_capture()


def capture_descriptors(config: pytest.Config) -> tuple[list[int], dict[int, int]]:
    """Return the descriptors of pytest's capture files, and where it has saved 0, 1 and 2."""
    manager: Any = config.pluginmanager.getplugin("capturemanager")
    streams = getattr(manager, "_global_capturing", None)
    captures = [streams.in_, streams.out, streams.err] if streams else []
    files = []
    saved = {}
    for capture in captures:
        if not hasattr(capture, "targetfd_save"):  # It replaces only Python's stream.
            continue
        saved[capture.targetfd] = capture.targetfd_save
        if capture.targetfd != 0:
            files.append(capture.tmpfile.fileno())
    return files, saved


def reuse_config(config: pytest.Config) -> None:
    """Have xdist's script take this configuration, which is parsed already, for its worker's."""
    path = list(sys.path)
    patch = pytest.MonkeyPatch()

    def prepared(*_: object) -> pytest.Config:
        patch.undo()
        sys.path[:] = path  # The script has just put back the path from before conftest.py.
        return config

    patch.setattr("_pytest.config._prepareconfig", prepared)


def move_temporary_folders(config: pytest.Config, folder: str | None) -> None:
    """Change ``--basetemp``. pytest reads the option as it is configured."""
    config.option.basetemp = folder
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._given_basetemp = Path(folder).resolve() if folder else None
        factory._basetemp = None


@contextlib.contextmanager
def terminal_muted(config: pytest.Config) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        if config.pluginmanager.has_plugin("terminalreporter"):
            patch.setattr(config.get_terminal_writer(), "_file", io.StringIO())
        yield


def before_each_hook(
    config: pytest.Config, before: Callable[[str, dict[str, Any]], None]
) -> Callable[[], None]:
    """Let `before` change a hook's arguments. Returns the undo.

    pluggy passes the one dictionary to the monitor and then to the hook's implementations.
    """

    def monitor(name: str, _implementations: object, arguments: Any) -> None:
        before(name, arguments)

    return config.pluginmanager.add_hookcall_monitoring(monitor, lambda *_: None)
