"""The start of a script that runs as it would in a new environment."""

# It hides every package but the requirements of `folder`, and theirs.
HIDE_OTHER_PACKAGES = """
import sys
from importlib import metadata
from pathlib import Path
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

def hide_other_packages(folder):
    allowed, waiting = set(), (folder / "requirements.txt").read_text().split()
    while waiting:
        wanted = Requirement(waiting.pop())
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            if (name := canonicalize_name(wanted.name)) not in allowed:
                allowed.add(name)
                waiting += metadata.requires(name) or []
    for module, owners in metadata.packages_distributions().items():
        if allowed.isdisjoint(map(canonicalize_name, owners)) and module != "runner":
            sys.modules.setdefault(module, None)
    sys.path = [place for place in sys.path if not Path(place, "runner/__init__.py").exists()]
    return allowed
"""
