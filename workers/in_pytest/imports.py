"""Timing a test file's import, apart from the slow modules that it happens to load first."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from ...scheduler.results.events import Event, Shared
from ..clock import now
from ..installed import is_in_installed_package
from .import_spans import ImportSpan, SpanWatch

HEAVY_SECONDS = 0.1
_NEARLY_ALL = 0.8
_LEAVES = sys.stdlib_module_names | {"pytest", "_pytest"}
# Parsing would cost as much as kept bytecode saves, and a miss costs only some balance.
_IMPORT = re.compile(rb"^(?:from +([\w.]+) +)?import +(\([^)]*|.*)", re.MULTILINE)


class ImportTimer:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._heavy: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        self._loaded_by: dict[str, set[str]] = defaultdict(set)
        self._importers: dict[str, list[str]] = defaultdict(list)
        self._reached: dict[str, set[str]] = {}
        """By module, the slow ones that it needs."""

    @contextlib.contextmanager
    def timing(self, file: str, module: str | None) -> Iterator[None]:
        """Time collection within a file. `module` is its name while it is being imported."""
        watch = SpanWatch()
        if module:
            sys.meta_path.insert(0, watch)
        start = now()
        try:
            yield
        finally:
            self.seconds[file] += now() - start
            if watch in sys.meta_path:
                sys.meta_path.remove(watch)
            for span in watch.loaded(but=module or ""):
                self._charge(file, span, importer="")

    def libraries(self, file: str, module: ModuleType | None) -> list[str]:
        """The slow modules that a file loaded, or imports, if only through others."""
        found = set(self._loaded_by[file])
        if module is not None and found != self._heavy:
            needs = _needs_of(module, reads_source=True)
            self._explore(needs)
            found = found.union(*(self._reached[name] for name in needs))
        return [f"library:{name}" for name in sorted(found)]

    def _explore(self, names: set[str]) -> None:
        """Find which slow modules each of these needs. No module is looked into twice."""
        pending = list(names)
        news = set()
        while pending:
            name = pending.pop()
            if name in self._reached:
                continue
            self._reached[name] = self._heavy & {name}
            news.add(name)
            if _package_of(name) not in _LEAVES:
                for needed in _needs_of(sys.modules.get(name)):
                    self._importers[needed].append(name)
                    pending.append(needed)
                    news.add(needed)
        while news:
            name = news.pop()
            for importer in self._importers[name] if self._reached[name] else ():
                if not self._reached[name] <= self._reached[importer]:
                    self._reached[importer] |= self._reached[name]
                    news.add(importer)

    def _charge(self, file: str, span: ImportSpan, importer: str) -> tuple[str, float]:
        """Move a slow module's time from the file to the module's own name.

        Returns the time that is too short for that, and the module that takes nearly all of it.
        """
        within = [self._charge(file, child, span.name) for child in span.children]
        seconds = span.seconds - sum(child.seconds for child in span.children)
        seconds += sum(rest for _, rest in within)
        name = next((name for name, rest in within if rest > seconds * _NEARLY_ALL), span.name)
        # What a package loads of itself is one cost with it.
        is_part = "." in span.name and _package_of(span.name) == _package_of(importer)
        if is_part or seconds < HEAVY_SECONDS or span.name not in sys.modules:
            return name, seconds
        if "." not in span.name:
            name = span.name
        self._heavy.add(name)
        self._loaded_by[file].add(name)
        self.seconds[file] -= seconds
        self._emit(Shared(key=f"library:{name}", time=span.start, seconds=seconds))
        return name, 0.0


def _package_of(name: str) -> str:
    return name.partition(".")[0]


def _needs_of(module: object, *, reads_source: bool = False) -> set[str]:
    """The modules that must be loaded before this one is."""
    # By type(), since isinstance would wake up lazy objects and proxies.
    if type(module) is not ModuleType:
        return set()
    names = {module.__name__.rpartition(".")[0], *_sources_of_names(module)}
    path = str(vars(module).get("__file__"))
    is_installed = is_in_installed_package(path)  # Those modules are too many to read.
    if path.endswith(".py") and (reads_source or not is_installed):
        names.update(_named_in_imports(Path(path), vars(module).get("__package__")))
    return {name for name in names if name in sys.modules}


def _sources_of_names(module: ModuleType) -> Iterator[str]:
    """The modules that a module has names from. Others may have loaded its own submodules."""
    for value in list(vars(module).values()):
        if type(value) is ModuleType:
            if not value.__name__.startswith(f"{module.__name__}."):
                yield value.__name__
        elif issubclass(type(value), type | type(now)):
            yield str(getattr(value, "__module__", ""))


def _named_in_imports(path: Path, package: str | None) -> Iterator[str]:
    """Data that is imported by name does not show where it came from, but the statement does."""
    with contextlib.suppress(OSError, ImportError):
        for source, names in _IMPORT.findall(path.read_bytes()):
            origin = importlib.util.resolve_name(source.decode(), package)
            yield origin
            for name in re.findall(rb"[\w.]+", names):
                yield f"{origin}.{name.decode()}" if origin else name.decode()
