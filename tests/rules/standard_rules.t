#!/bin/sh
# Runs the examples in the standard rules.
exec "${QCC:-build/qcc}" test --verify rules/
