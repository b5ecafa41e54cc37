"""What compiled code depends on besides its own source. It is used only where all that is the same.

Nothing here imports torch or pytest.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from ...durations.project import store_path
from ...scheduler.digest import digest
from ..installed import is_in_installed_package
from ..runs.checkout import project_files, take_snapshot
from .kernels import kernel_folders

_PYTEST_FILES = {
    "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini",
    "setup.cfg", "conftest.py",
}  # fmt: skip
_CHANGES_REWRITING = re.compile(rb"enable_assertion_pass_hook|assertion\.rewrite|AssertionRewriter")
_COMPILER_PACKAGES = ("torch", "triton", "pytorch", "nvidia")
_COMPILER_VARIABLES = (
    "TORCHINDUCTOR_", "TRITON_", "ATEN_CPU_CAPABILITY", "CPATH", "CPLUS_INCLUDE_PATH", "CUDA_HOME",
)  # fmt: skip
# The fields of /proc/cpuinfo that count. Speed and microcode do not: they differ between machines
# that run the same instructions.
_CPU_FIELDS = {
    "vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer",
    "CPU part", "cpu", "isa", "features",
}  # fmt: skip
_COMMAND_SECONDS = 30
"""nvidia-smi takes several seconds to wake a machine's GPUs."""


class CacheConditions(Struct, frozen=True):
    """A digest for each part of the cache, or "" where a job has no use for that part."""

    bytecode: str
    kernels: str = ""
    graphs: str = ""

    @property
    def key(self) -> str:
        """The key for the CI system's cache, without `graphs`, which differs in every commit."""
        return digest(self.bytecode, self.kernels)


def read_conditions(
    root: Path, arguments: Sequence[str], *, bytecode_only: bool
) -> CacheConditions:
    """Compute the conditions of this machine and checkout.

    `arguments` include pytest's, either one by one or quoted in one string.
    """
    packages, plugins = _installed_versions()
    bytecode = digest(
        sys.version,
        sys.flags.optimize,
        packages.get("pytest"),
        plugins,
        _rewriting_settings(root, arguments),
    )
    specs = [importlib.util.find_spec(name) for name in ("torch", "triton")]
    compilers = [spec for spec in specs if spec is not None]
    if bytecode_only or not compilers:
        return CacheConditions(bytecode)
    code = _digest_of_code(root)
    # In a source tree, the headers that kernels include change while the version stays.
    is_installed = all(is_in_installed_package(spec.origin or "") for spec in compilers)
    compiler_versions = {
        name: version for name, version in packages.items() if name.startswith(_COMPILER_PACKAGES)
    }
    compiler_variables = sorted(
        (name, value) for name, value in os.environ.items() if name.startswith(_COMPILER_VARIABLES)
    )
    kernels = digest(
        sys.version,
        compiler_versions,
        "" if is_installed else code,
        ascii(_describe_machine()),
        ascii(compiler_variables),
        ascii(kernel_folders()),  # Both compilers write absolute paths into their entries.
    )
    # Inductor's key for a graph has a custom operator's name, but not its backward formula or its
    # lowering. Any file or package could have a part in those.
    return CacheConditions(bytecode, kernels, digest(kernels, packages, code))


def _installed_versions() -> tuple[dict[str, str], dict[str, str]]:
    """The versions of all packages, and of pytest's plugins, which may change how it rewrites."""
    packages: dict[str, str] = {}
    plugins = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if "Name" not in metadata or "Version" not in metadata:  # Left by a broken installation.
            continue
        name = metadata["Name"].lower()
        version = packages.setdefault(name, metadata["Version"])  # The first on the path counts.
        if distribution.entry_points.select(group="pytest11"):
            plugins[name] = version
    return packages, plugins


def _rewriting_settings(root: Path, arguments: Sequence[str]) -> list[str]:
    """Digest every text that could change how pytest rewrites asserts.

    pytest's own check of its bytecode leaves these out. Only pytest could say which of them it
    will obey, so all count.
    """
    words = list(arguments)
    for text in (*arguments, os.environ.get("PYTEST_ADDOPTS", "")):
        words += _split(text)
    texts = [os.fsencode(" ".join(words))]
    for path in _settings_files(root, words):
        with contextlib.suppress(OSError):
            texts.append(path.read_bytes())
    if not any(map(_CHANGES_REWRITING.search, texts)):
        return []
    # The arguments and the other files decide which file is obeyed.
    return sorted({digest(text) for text in texts})


def _settings_files(root: Path, words: Sequence[str]) -> Iterator[Path]:
    """Every path from which pytest might read settings. Most of them do not exist."""
    folders = {root, *root.parents}
    folders.update(file.parent for file in project_files(root))
    for folder in folders:
        yield from (folder / name for name in _PYTEST_FILES)
    for word in words:
        name = re.sub(r"^(@|-c=?|--config-file=)", "", word)
        is_named = word.startswith("@") or name.endswith((".ini", ".toml", ".cfg"))
        if is_named and os.path.isfile(name):
            yield Path(name)


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # pytest will refuse it.
        return [text]


def _digest_of_code(root: Path) -> str:
    snapshot = take_snapshot(root, [store_path(root)])
    if not snapshot.complete:  # Code that is not fully known matches no other.
        return uuid.uuid4().hex
    # Without git, `local` has only the times of data files, which every checkout changes.
    untracked_sources = snapshot.local if snapshot.commit else {}
    return digest(snapshot.commit, snapshot.compared, untracked_sources)


def _describe_machine() -> list[object]:
    """Inductor builds with ``-march=native``, and Triton for the GPU and its driver."""
    default_compiler = "clang++" if sys.platform == "darwin" else "g++"
    return [
        platform.machine(),
        platform.libc_ver(),
        _describe_cpu(),
        _output_of(*_split(os.environ.get("CXX", default_compiler)), "--version"),
        _output_of(*_split(os.environ.get("CC", "gcc")), "--version"),
        _output_of("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        _output_of("rocm_agent_enumerator"),
        _text("/proc/driver/nvidia/version"),
        _text("/sys/module/amdgpu/version"),
    ]


def _describe_cpu() -> list[str]:
    lines = set(_text("/proc/cpuinfo").splitlines())
    described = sorted(line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS)
    if described:
        return described
    # A CPU that nothing describes is taken to be unlike any other machine's.
    return [_output_of("sysctl", "-n", "machdep.cpu.brand_string") or platform.node()]


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _output_of(*command: str) -> str:
    """What a program prints, or "" if the machine lacks it."""
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_COMMAND_SECONDS
        )
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        return uuid.uuid4().hex  # An unknown answer matches no other.
    return os.fsdecode(done.stdout)
