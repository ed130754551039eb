#!/bin/sh
# Handles jobs one after another. A status other than 0 from `handle` fails the job, not the process.

# $1 is the job as JSON; jq can take it apart.
handle() {
    printf 'running %s\n' "$1"
}

while IFS= read -r job; do
    uuid=${job#'{"uuid":"'}
    # The subshell keeps a failing command from ending the loop, and from eating the next jobs off stdin.
    (set -e; handle "$job") </dev/null
    status=$?
    # Other statuses: "fail" (no retry), and "release" with "after" in seconds.
    # An error with no "message" takes the last line of stderr.
    if [ "$status" -eq 0 ]; then reply=done; else reply=error; fi
    printf '{"uuid":"%s","status":"%s"}\n' "${uuid%%\"*}" "$reply" >&3
done
