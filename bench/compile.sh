#!/bin/sh
# A storm of short compiler runs: gcc, cc1, as, collect2 and ld, over and over.
# It writes one byte to standard output for each program built.
set -eu
source=$(dirname "$0")/word_count.c
program=$(mktemp)
trap 'rm -f "$program"' EXIT
while true; do
    for level in -O0 -O2 -Os; do
        gcc "$level" -g -Wall -o "$program" "$source"
        printf .
    done
done
