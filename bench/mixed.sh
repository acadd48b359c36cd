#!/bin/sh
# Both services for $1 seconds of CPU each, and about as long a storm of compiler runs.
# The amount of work, and so of samples, does not depend on how busy the machine is.
set -eu
cd "$(dirname "$0")"
program=$(mktemp)
trap 'rm -f "$program"' EXIT
prlimit --cpu="$1" python3 service.py >/dev/null &
prlimit --cpu="$1" node service.mjs >/dev/null &
for _ in $(seq "$1"); do
    for level in -O0 -O1 -O2 -O3 -Os; do
        gcc "$level" -g -Wall -o "$program" word_count.c
    done
done
wait
