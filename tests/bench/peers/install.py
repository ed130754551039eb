"""Installing the peers from their registries, once, beside a copy of the programs that drive them."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from harness.bench import PROGRAMS
from harness.errors import BenchError
from harness.process import Command, output


def _installed(peers: Path, language: str, manifest: str, install: Callable[[Path], None]) -> Path:
    """Copy the programs out of the repository, so that nothing generated lands in it. Install if `manifest` changed."""
    folder = peers / language
    shutil.copytree(PROGRAMS / language, folder, dirs_exist_ok=True)
    wanted = (folder / manifest).read_text()
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing the {language} peers in {folder}", file=sys.stderr)
        install(folder)
        stamp.write_text(wanted)
    return folder


def _run_installer(command: Command, folder: Path) -> None:
    output(command, cwd=folder, env=os.environ, timeout=None)


def _npm_install(folder: Path) -> None:
    if not shutil.which("npm"):
        raise BenchError("install Node.js 26 or later, with npm")
    flags = ["--engine-strict", "--omit=dev", "--no-package-lock", "--no-audit", "--no-fund"]
    _run_installer(["npm", "install", *flags], folder)


def _pip_install(folder: Path) -> None:
    _run_installer([sys.executable, "-m", "venv", "venv"], folder)
    _run_installer([folder / "venv/bin/pip", "install", "--requirement", "requirements.txt"], folder)


def _cargo_build(folder: Path) -> None:
    _run_installer(["cargo", "build", "--release", "--target-dir", "target"], folder)


@cache
def node_folder(peers: Path) -> Path:
    return _installed(peers, "node", "package.json", _npm_install)


def node_version(peers: Path, package: str) -> str:
    script = f"require('./node_modules/{package}/package.json').version + ' on Node ' + process.versions.node"
    return output(["node", "--print", script], cwd=node_folder(peers))


@cache
def python_folder(peers: Path) -> Path:
    return _installed(peers, "python", "requirements.txt", _pip_install)


@cache
def rust_folder(peers: Path) -> Path:
    folder = _installed(peers, "rust", "Cargo.toml", _cargo_build)
    _cargo_build(folder)  # The programs may have changed although the manifest has not.
    return folder


def rust_program(peers: Path, name: str) -> Path:
    return rust_folder(peers) / "target/release" / name


def rust_version(peers: Path, crate: str) -> str:
    return output(["cargo", "pkgid", crate], cwd=rust_folder(peers), env=os.environ).rpartition("@")[2]
