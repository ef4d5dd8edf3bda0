"""Lists the public Python names of whichever jobtail is importable, with their parameters.

At a release: python tests/released/surface.py > tests/released/surface.txt
"""

import importlib
import inspect
import pkgutil

import jobtail

MODELS = ("jobtail.model.records", "jobtail.model.events")


def parameters(function):
    """Each as Python writes it, but with `=` for any default, and no annotation."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    marks = {inspect.Parameter.KEYWORD_ONLY: "@", inspect.Parameter.VAR_POSITIONAL: "*"}
    marks[inspect.Parameter.VAR_KEYWORD] = "**"
    return [marks.get(one.kind, "") + one.name + "=" * (one.default is not one.empty) for one in found]


def _public_names():
    packages = [one.name for one in pkgutil.walk_packages(jobtail.__path__, "jobtail.") if one.ispkg]
    for path in sorted({*packages, *MODELS}):
        module = importlib.import_module(path)
        own = [name for name, one in vars(module).items() if inspect.isclass(one) and one.__module__ == path]
        for name in getattr(module, "__all__", own if path in MODELS else ()):
            if not name.startswith("_"):
                yield f"{path}:{name}", getattr(module, name)


def surface():
    for name, value in _public_names():
        yield name, parameters(value) if inspect.isclass(value) or inspect.isfunction(value) else []
        for base in value.__mro__ if inspect.isclass(value) else ():
            for member in vars(base) if base.__module__.startswith("jobtail") else ():
                if not member.startswith("_"):
                    yield f"{name}.{member}", parameters(getattr(value, member))


if __name__ == "__main__":
    for name, taken in dict(surface()).items():
        print(name, *taken)
