#!/bin/sh
# An agent that was running goes on with the new binary.
set -e
if [ "$1" = configure ] && [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    deb-systemd-invoke try-restart rperf-agent.service || true
fi
