"""Timing a test file's import, apart from the slow modules that it happens to load first."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from ...scheduler.results.events import Event, Shared
from ..clock import now
from ..installed import is_in_installed_package
from .import_spans import ImportSpan, SpanWatch

_SLOW_SECONDS = 0.1
"""A module that takes this long gets a name of its own in the log, apart from its test file."""
_NEARLY_ALL = 0.8
"""A submodule that takes this share of an import's time gives that time its name."""
_NEVER_EXPLORED = sys.stdlib_module_names | {"pytest", "_pytest"}
# Parsing would cost as much as kept bytecode saves, and a miss costs only some balance.
_IMPORT = re.compile(rb"^(?:from +([\w.]+) +)?import +(\([^)]*|.*)", re.MULTILINE)


class ImportTimer:
    """Times each test file's collection, and logs the slow modules that files share."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._slow_modules: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        """By file, without the slow modules."""
        self._loaded_by: dict[str, set[str]] = defaultdict(set)
        """By file, the slow modules that it was the first to import."""
        self._importers: dict[str, list[str]] = defaultdict(list)
        """By module, the explored modules that import it."""
        self._slow_dependencies: dict[str, set[str]] = {}
        """By module, the slow modules that it needs, directly or not."""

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
            for span in watch.loaded(test_module=module or ""):
                self._charge(file, span, importer="")

    def libraries(self, file: str, module: ModuleType | None) -> list[str]:
        """The slow modules that a file loaded, or imports, if only through others."""
        found = set(self._loaded_by[file])
        if module is not None and found != self._slow_modules:
            dependencies = _dependencies_of(module, reads_source=True)
            self._explore(dependencies)
            for name in dependencies:
                found |= self._slow_dependencies[name]
        return [f"library:{name}" for name in sorted(found)]

    def _explore(self, names: set[str]) -> None:
        """Find which slow modules each of these needs. No module is looked into twice."""
        pending = list(names)
        changed = set()
        while pending:
            name = pending.pop()
            if name in self._slow_dependencies:
                continue
            self._slow_dependencies[name] = self._slow_modules & {name}
            changed.add(name)
            if _package_of(name) not in _NEVER_EXPLORED:
                for dependency in _dependencies_of(sys.modules.get(name)):
                    self._importers[dependency].append(name)
                    pending.append(dependency)
                    changed.add(dependency)
        self._pass_on_to_importers(changed)

    def _pass_on_to_importers(self, changed: set[str]) -> None:
        """Give each module the slow dependencies of what it imports, until nothing changes."""
        while changed:
            name = changed.pop()
            slow = self._slow_dependencies[name]
            if not slow:
                continue
            for importer in self._importers[name]:
                if not slow <= self._slow_dependencies[importer]:
                    self._slow_dependencies[importer] |= slow
                    changed.add(importer)

    def _charge(self, file: str, span: ImportSpan, importer: str) -> tuple[str, float]:
        """Move a slow module's time from the file to the module's own name.

        Returns the name of the module that takes nearly all of the span, and the seconds that were
        too few to be moved. Those count for the module that has imported this one.
        """
        children = [self._charge(file, child, span.name) for child in span.children]
        seconds = span.seconds - sum(child.seconds for child in span.children)
        seconds += sum(unmoved for _, unmoved in children)
        name = span.name
        for child_name, unmoved in children:
            if unmoved > seconds * _NEARLY_ALL:
                name = child_name
                break
        # What a package loads of itself is one cost with it.
        is_part = "." in span.name and _package_of(span.name) == _package_of(importer)
        if is_part or seconds < _SLOW_SECONDS or span.name not in sys.modules:
            return name, seconds
        if "." not in span.name:
            name = span.name
        self._slow_modules.add(name)
        self._loaded_by[file].add(name)
        self.seconds[file] -= seconds
        self._emit(Shared(key=f"library:{name}", time=span.start, seconds=seconds))
        return name, 0.0


def _package_of(name: str) -> str:
    return name.partition(".")[0]


def _dependencies_of(module: object, *, reads_source: bool = False) -> set[str]:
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
        elif issubclass(type(value), type | FunctionType):
            yield str(getattr(value, "__module__", ""))


def _named_in_imports(path: Path, package: str | None) -> Iterator[str]:
    """The modules that a file's import statements name. Imported data does not show its source."""
    with contextlib.suppress(OSError, ImportError):
        for source, names in _IMPORT.findall(path.read_bytes()):
            origin = importlib.util.resolve_name(source.decode(), package)
            yield origin
            for name in re.findall(rb"[\w.]+", names):
                yield f"{origin}.{name.decode()}" if origin else name.decode()
