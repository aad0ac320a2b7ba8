"""Finds the plugins and keeps each one's faults away from the others."""

import threading
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy
from stevedore import ExtensionManager

from sojourn import hooks
from sojourn.errors import ModelError
from sojourn.hooks import Options, Verdict
from sojourn.model import Model
from sojourn.result import Solution

GROUP = "sojourn.solvers"


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _caller(impl: pluggy.HookImpl, offered: tuple[str, ...]) -> Callable[..., Any]:
    """Calls one implementation with the arguments that it names."""
    if impl.argnames == offered:
        return impl.function
    positions = [offered.index(name) for name in impl.argnames]
    return lambda *arguments: impl.function(*[arguments[position] for position in positions])


def _checked(answer: Any) -> list[Verdict]:
    verdicts = list(answer)
    if not {Verdict}.issuperset(map(type, verdicts)):
        raise TypeError(f"applicable must return verdicts, not {answer!r}")
    return verdicts


class Plugin:
    """One plugin in a plugin manager of its own, since a broadcast would stop at the first exception."""

    def __init__(self, name: str, hooks_holder: object, fault: str = "") -> None:
        self.name, self.holder, self.fault = name, hooks_holder, fault
        self.is_brute_force = bool(getattr(hooks_holder, "BRUTE_FORCE", False))
        self._hooks: dict[str, Callable[..., Any]] = {}
        if fault:
            return
        manager = pluggy.PluginManager("sojourn")
        manager.add_hookspecs(hooks)
        try:
            manager.register(hooks_holder, name)
            manager.check_pending()
        except pluggy.PluginValidationError as error:
            self.fault = f"has a faulty hook: {' '.join(str(error).split())}"
            return
        for hook_name, hook in vars(manager.hook).items():
            for impl in hook.get_hookimpls():
                self._hooks[hook_name] = _caller(impl, hook.spec.argnames)
        if missing := [hook for hook in ("applicable", "solve") if hook not in self._hooks]:
            self.fault = f"lacks the hook {missing[0]!r}; mark it with @sojourn.hookimpl"

    def verdicts(self, model: Model, options: Options) -> list[Verdict]:
        if self.fault:
            return [Verdict.refuse(self.name, self.fault)]
        try:
            answer = self._hooks["applicable"](model, options)
            verdicts = [answer] if isinstance(answer, Verdict) else _checked(answer)
            if not options.arith.native:
                verdicts = [self._in_arith(verdict, model, options) for verdict in verdicts]
        except Exception as error:
            return [Verdict.refuse(self.name, f"its predicate raised {_describe(error)}")]
        return verdicts

    def _in_arith(self, verdict: Verdict, model: Model, options: Options) -> Verdict:
        if not verdict.applicable:
            return verdict
        hook = self._hooks.get("arith_supported")
        answer = hook(options.arith, model, options._replace(method=verdict.method)) if hook else "works only in double"
        if answer and not isinstance(answer, str):
            return verdict
        usual = "its answer is not rational in general" if options.arith.rational else "works only in double"
        return Verdict.refuse(verdict.method, f"not in arith {options.arith.name!r}: {answer or usual}")

    def solve(self, model: Model, options: Options) -> Solution:
        solution = self._hooks["solve"](model, options)
        if not isinstance(solution, Solution):
            raise TypeError(f"the solve hook of {self.name} must return a sojourn.Solution, not {solution!r}")
        return solution


class _Finder(ExtensionManager[Any]):
    def __init__(self) -> None:
        self.found: list[Plugin] = []
        super().__init__(GROUP)

    def list_entry_points(self) -> list[EntryPoint]:
        """Ours first, so that they keep their methods' names. stevedore's own cache goes stale after a reinstall."""
        found = entry_points(group=self.namespace)
        names = {dist: dist.name for dist in {point.dist for point in found} if dist}
        return sorted(
            found, key=lambda point: (bool(point.dist and names[point.dist] != "sojourn"), point.name, point.value)
        )

    def _load_one_plugin(self, ep: EntryPoint, *args: Any, **keys: Any) -> None:
        # stevedore would let an AssertionError or a SystemExit through, and only log the rest.
        try:
            extension = super()._load_one_plugin(ep, *args, **keys)
            self.found.append(Plugin(ep.name, extension.plugin if extension else None))
        except (Exception, SystemExit) as error:
            self.found.append(Plugin(ep.name, None, f"failed to import: {_describe(error)}"))


_lock = threading.RLock()
_installed: tuple[Plugin, ...] | None = None
_registered: tuple[Plugin, ...] = ()


def plugins() -> tuple[Plugin, ...]:
    """The installed plugins, then those registered by hand."""
    global _installed
    if _installed is None:
        with _lock:
            if _installed is None:
                _installed = tuple(_Finder().found)
    return _installed + _registered


def register(plugin: object, name: str | None = None) -> None:
    """Adds a module, a class or an object with hooks for the rest of this process.

    It replaces one that was registered under the same name, so a notebook's cell can be run again.
    """
    global _registered
    holder = plugin() if isinstance(plugin, type) else plugin
    added = Plugin(name or _name_of(plugin), holder)
    if added.fault:
        raise ModelError(f"{added.name} {added.fault}", "plugin")
    with _lock:
        _registered = (*(other for other in _registered if other.name != added.name), added)


def unregister(plugin: object) -> None:
    """Removes a plugin that `register` added, given as it was then or by name."""
    global _registered
    name = plugin if isinstance(plugin, str) else _name_of(plugin)
    with _lock:
        kept = tuple(other for other in _registered if other.name != name and other.holder is not plugin)
        if len(kept) == len(_registered):
            raise ModelError(f"{name} is not registered", "plugin")
        _registered = kept


def registered() -> dict[str, object]:
    """The plugins that `register` added, by name."""
    return {plugin.name: plugin.holder for plugin in _registered}


def _name_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__name__))
