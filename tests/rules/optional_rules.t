#!/bin/sh
# Runs the examples in the optional rules.
exec "${QCC:-build/qcc}" test --verify rules/optional
