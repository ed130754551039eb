#!/bin/sh
# Lints and type-checks the dashboard's JavaScript. The tools are installed under target/ on first use.
set -eu

cd "$(dirname "$0")/../.."
tools=target/dashboard-lint

# A copy, because both tools look for node_modules above the files that they check.
mkdir -p "$tools"
rm -f "$tools"/*.js
cp tests/observe/lint/* src/web/assets/*.js "$tools"
cd "$tools"
npm install --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error
node_modules/.bin/eslint --max-warnings 0
node_modules/.bin/tsc --checkJs --noEmit
