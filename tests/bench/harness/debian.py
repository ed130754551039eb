"""Installing Debian's packages on first use."""

import os
import shutil
import sys
from pathlib import Path

from harness.errors import BenchError
from harness.process import output


def install(*packages: str) -> None:
    if not shutil.which("apt-get"):
        raise BenchError(f"install the equivalent of Debian's {', '.join(packages)}")
    print(f"installing {', '.join(packages)}", file=sys.stderr)
    apt_get = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    for action in (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
        output([*apt_get, *action], env=os.environ, timeout=None)


def program(name: str, package: str) -> Path:
    if not shutil.which(name):
        install(package)
    if path := shutil.which(name):
        return Path(path)
    raise BenchError(f"{name} is not on the PATH, even after installing {package}")
