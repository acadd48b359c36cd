#!/bin/sh
# Builds a program that has never existed, runs it until it has been sampled, deletes it, and starts
# a hundred short processes. It writes one byte to standard output for each such round.
set -eu
round=0
while true; do
    round=$((round + 1))
    name=churn_$$_$round
    program=${TMPDIR:-/tmp}/$name
    printf 'long clock(void); void %s(void) { while (clock() < 80000); } int main(void) { %s(); }' \
        "$name" "$name" | gcc -x c -o "$program" -
    "$program"
    rm "$program"
    for _ in $(seq 100); do
        /bin/true
    done
    printf .
done
