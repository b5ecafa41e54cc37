"""Telling from the stack on whose behalf a call is made."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType

from ..installed import INSTALL_FOLDERS, is_installed

_TOOLS = {"pytest", "_pytest", "pluggy", "xdist", "execnet", "shardctl", "pytest_shardctl"}
_TOOLS |= {"pytest_rerunfailures"}  # A copy makes its connection to the controller anew.
_IMPORT_MACHINERY = {"importlib._bootstrap", "importlib._bootstrap_external"}
_REWRITER = "_pytest.assertion.rewrite"


class CallerKind(enum.Enum):
    """Whose code has made a call."""

    TOOL = enum.auto()
    """pytest, xdist or shardctl. What they hold is renewed in each copy."""
    LIBRARY = enum.auto()
    """An installed package that is being imported."""
    SUITE = enum.auto()
    """The project's own code, a conftest.py, a test file or a plugin."""


@dataclass(frozen=True)
class CallingCode:
    """The code that is responsible for a call."""

    kind: CallerKind
    line: int
    files: Sequence[str]
    """The file of each frame, from the call outwards. `line` is in the last of them."""

    @property
    def place(self) -> str:
        return f"{_shortened(self.files[-1])}:{self.line}"


def caller_of(frame: FrameType) -> CallingCode:
    """Blame a call on the module that is being imported, or on the hook that is running."""
    frames = [frame]
    outer = frame.f_back
    while outer is not None and not _is_machinery(outer):
        frames.append(outer)
        outer = outer.f_back
    files = [each.f_code.co_filename for each in frames]
    return CallingCode(_kind_of_caller(frames, outer), frames[-1].f_lineno, files)


def _kind_of_caller(frames: list[FrameType], machinery: FrameType | None) -> CallerKind:
    """`frames` lead from the call outwards, up to the `machinery` that has started them."""
    outermost = frames[-1]
    starter = _module_of(machinery) if machinery else ""
    is_module_body = outermost.f_code.co_name == "<module>"
    is_rewriters_own_work = starter == _REWRITER and not is_module_body  # As writing bytecode is.
    if _is_machinery(frames[0]) or is_rewriters_own_work:
        return CallerKind.TOOL
    if machinery is None or _is_tool(outermost):
        # pytest calls some of the suite's code without a hook, such as a function that makes ids.
        for frame in frames[:-1]:
            if not _is_tool(frame) and not is_installed(frame.f_code.co_filename):
                return CallerKind.SUITE
        return CallerKind.TOOL
    file = outermost.f_code.co_filename
    name = os.path.basename(file)
    is_test_code = name == "conftest.py" or name.startswith("test_")
    if starter in _IMPORT_MACHINERY and is_installed(file) and not is_test_code:
        return CallerKind.LIBRARY
    return CallerKind.SUITE


def _is_machinery(frame: FrameType) -> bool:
    """Whether a frame belongs to the code that runs a module's body, or calls a hook."""
    module = _module_of(frame)
    return module in _IMPORT_MACHINERY or module == _REWRITER or module.startswith("pluggy.")


def _is_tool(frame: FrameType) -> bool:
    module = _module_of(frame)
    if module.startswith("shardctl.workers.kernels"):  # An ordinary suite.
        return False
    # The second is the script that xdist sends to its workers.
    return module.partition(".")[0] in _TOOLS or module == "__channelexec__"


def _module_of(frame: FrameType) -> str:
    name = str(frame.f_globals.get("__name__"))
    return str(frame.f_globals.get("__package__")) if name == "__main__" else name


def _shortened(file: str) -> str:
    installed = [folder for folder in sys.path if os.path.basename(folder) in INSTALL_FOLDERS]
    for folder in (os.getcwd(), *installed):
        if file.startswith(f"{folder}/"):
            return file.removeprefix(f"{folder}/")
    return file
