# List the tasks
default:
    @just --list

# The tests that need nothing but Rust
test *args:
    cargo test {{ args }}

# Every test, on throwaway PostgreSQL, MariaDB and Redis servers too
test-all *args:
    sh tests/servers.sh cargo test {{ args }} -- --include-ignored

# Formatting, clippy, and the linters for Python and JavaScript
lint:
    cargo fmt --check
    cargo clippy --all-targets -- -D warnings
    sh tests/lint.sh

# All that CI does
ci:
    .ci/run

# Play the README's story
tour:
    sh fixtures/shop/tour.sh

# The long crash test, on sqlite, postgres, mysql or redis
crash store="sqlite" seed="1": release
    CLAIMTAG_CHAOS_JOBS=120000 CLAIMTAG_CHAOS_KILLS=1000 CLAIMTAG_CHAOS_SEED={{ seed }} \
        CLAIMTAG_TEST_BINARY=$PWD/target/release/claimtag \
        sh tests/servers.sh cargo test --test worker chaos::{{ store }} -- --include-ignored --nocapture

# Simulate a range of seeds, or replay one seed with a trace
simulate seeds="0..1000000":
    CLAIMTAG_SEEDS={{ seeds }} cargo test --profile simulate --test simulation chosen_seeds -- --ignored --nocapture

# Fuzz the parsers for ten minutes each: php, envelope, text, settings, source, wire
fuzz *targets:
    sh tests/fuzz/run.sh {{ targets }}

# Install from the package and from git, and play the README's quick start with each
test-install *flags="--debug":
    sh tests/install.sh {{ flags }}

# A Linux binary that needs nothing installed: target/release/claimtag
release:
    cargo rustc --release --locked --bin claimtag -- -C target-feature=+crt-static

# Compare the release binary with its peers; `just bench --list` names the cases
bench *cases: release
    sh tests/servers.sh python3 tests/bench/run.py {{ cases }}
