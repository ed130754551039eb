#!/bin/sh
# Lints all Python and JavaScript, with their types, and the Rust crates under tests/. The tools are
# installed under target/ on first use.
set -eu

cd "$(dirname "$0")/.."
root=$PWD
tools=$root/target/lint
templates=$root/src/cli/make_job/templates

[ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
"$tools/venv/bin/pip" install --quiet --disable-pip-version-check 'ruff==0.17.*' 'mypy==2.5.*'
(
    cd tests/bench
    "$tools/venv/bin/ruff" check --no-cache --config ruff.toml . "$templates" ../fuzz/seed.py
    "$tools/venv/bin/ruff" format --check --no-cache --config ruff.toml . "$templates" ../fuzz/seed.py
    "$tools/venv/bin/mypy" --cache-dir "$tools/mypy" .
    "$tools/venv/bin/mypy" --cache-dir "$tools/mypy" "$templates" ../fuzz/seed.py
)

cp Cargo.lock tests/fuzz
for crate in tests/fuzz tests/bench/programs/rust; do
    cargo fmt --check --manifest-path $crate/Cargo.toml
    cargo clippy --quiet --manifest-path $crate/Cargo.toml --target-dir target -- -D warnings
done

# On copies, because both tools look for node_modules above the files that they check.
check_javascript() (
    folder=$tools/$1
    shift
    mkdir -p "$folder"
    rm -f "$folder"/*.js "$folder"/*.mjs
    cp "$@" "$folder"
    cd "$folder"
    npm install --engine-strict --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error
    node_modules/.bin/eslint --max-warnings 0
    node_modules/.bin/tsc --checkJs --noEmit
)
check_javascript node tests/bench/programs/node/* "$templates"/*.mjs
check_javascript browser tests/observe/lint/* src/web/assets/*.js

for file in src/core/handler/php/*.php "$templates"/*.php; do
    php -l "$file" >/dev/null
done
