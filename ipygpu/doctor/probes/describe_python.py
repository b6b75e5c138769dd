"""Says which Python this is, and where the named modules would be imported from. Imports none of them."""

from __future__ import annotations

import importlib.util
import json
import os
import site
import sys


def locate(name: str) -> str | None:
    if sys.modules.get(name) is not None:
        # vars() keeps a lazy module from waking up.
        loaded = vars(sys.modules[name])
        origin, folders = loaded.get("__file__"), loaded.get("__path__")
    else:
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            spec = None
        if spec is None:
            return None
        origin, folders = spec.origin, spec.submodule_search_locations
    # The file comes first: an imported TensorFlow puts Keras's folder at the front of its __path__.
    place = (os.path.dirname(origin) if folders else origin) if origin else next(iter(folders or ()), None)
    return os.path.abspath(place) if place else None


def describe(modules: list[str]) -> dict[str, object]:
    places = {name: locate(name) for name in modules}
    return {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "version": ".".join(map(str, sys.version_info[:3])),
        "path": [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
        "user_site": site.USER_SITE if site.ENABLE_USER_SITE else None,
        "modules": {name: place for name, place in places.items() if place},
    }


if __name__ == "__main__":
    # Python put this script's folder where a real run has the working folder.
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.getcwd()
    print("\n@ipygpu " + json.dumps({"interpreter": describe(sys.argv[1:])}))
