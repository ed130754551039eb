#!/bin/sh
# Lints and type-checks the benchmarks. The tools are installed under target/ on first use.
set -eu

cd "$(dirname "$0")"
mkdir -p ../../target/bench-lint
tools=$(cd ../../target/bench-lint && pwd)

[ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
"$tools/venv/bin/pip" install --quiet --disable-pip-version-check 'ruff==0.17.*' 'mypy==2.5.*'
"$tools/venv/bin/ruff" check --no-cache
"$tools/venv/bin/ruff" format --check --no-cache
"$tools/venv/bin/mypy" --strict --cache-dir "$tools/mypy" .

# A copy, because both tools look for node_modules above the files that they check.
mkdir -p "$tools/node"
rm -f "$tools"/node/*.js
cp programs/node/* "$tools/node"
cd "$tools/node"
npm install --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error
node_modules/.bin/eslint --max-warnings 0
node_modules/.bin/tsc --checkJs --noEmit

cd - >/dev/null
cargo fmt --check --manifest-path programs/rust/Cargo.toml
