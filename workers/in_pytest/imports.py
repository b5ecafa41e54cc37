"""Timing a test file's import, apart from the heavy library that it happens to load first."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ...scheduler.results.events import Event, Shared
from ..clock import now

HEAVY_SECONDS = 0.1
_HEAVY_MODULES = 10
_LEAVES = sys.stdlib_module_names | {"pytest", "_pytest"}


class _Lookups:
    """A finder that finds nothing, and only notes when modules are looked for."""

    def __init__(self) -> None:
        self.seen: list[tuple[str, float]] = []

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        self.seen.append((name, now()))


def _sources(module: object) -> set[str]:
    """The modules that a module has names from. Others may have loaded its own submodules."""
    # By type(), since isinstance would wake up lazy objects and proxies.
    if type(module) is not ModuleType:
        return set()
    names = set()
    for value in list(vars(module).values()):
        if type(value) is ModuleType:
            if not value.__name__.startswith(f"{module.__name__}."):
                names.add(value.__name__)
        elif issubclass(type(value), type | type(now)):
            names.add(str(getattr(value, "__module__", "")))
    return names


class ImportTimer:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._heavy: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        self._loaded_by: dict[str, str] = {}
        self._sources: dict[str, set[str]] = {}

    @contextlib.contextmanager
    def timing(self, file: str, module: str | None) -> Iterator[None]:
        """Time collection within a file. `module` is its name while it is being imported."""
        lookups = _Lookups()
        if module:
            sys.meta_path.insert(0, lookups)
        start = now()
        try:
            yield
        finally:
            seconds = now() - start
            if lookups in sys.meta_path:
                sys.meta_path.remove(lookups)
            self.seconds[file] += seconds - self._library_seconds(file, module, lookups.seen)

    def libraries(self, file: str, module: ModuleType | None) -> list[str]:
        """The heavy libraries that a file loaded, or has names from, if only through others."""
        missing = self._heavy - {self._loaded_by.get(file)}
        pending = list(_sources(module)) if module and missing else []
        seen = set(pending)
        while pending and missing:
            name = pending.pop()
            package = name.partition(".")[0]
            missing.discard(package)
            if missing and package not in _LEAVES:
                if name not in self._sources:
                    self._sources[name] = _sources(sys.modules.get(name))
                pending += self._sources[name] - seen
                seen |= self._sources[name]
        return [f"library:{name}" for name in sorted(self._heavy - missing)]

    def _library_seconds(
        self, file: str, module: str | None, seen: list[tuple[str, float]]
    ) -> float:
        own = next((i for i, (name, _) in enumerate(seen) if name.split(".")[-1] == module), -1)
        loaded = [(name, at) for name, at in seen[own + 1 :] if name in sys.modules]
        if len(loaded) < _HEAVY_MODULES or loaded[-1][1] - loaded[0][1] < HEAVY_SECONDS:
            return 0.0
        library = Counter(name.partition(".")[0] for name, _ in loaded).most_common(1)[0][0]
        if library in self._heavy:
            return 0.0  # A further part of it, which only some files need.
        self._heavy.add(library)
        self._loaded_by[file] = library
        seconds = loaded[-1][1] - loaded[0][1]
        self._emit(Shared(key=f"library:{library}", time=loaded[0][1], seconds=seconds))
        return seconds
