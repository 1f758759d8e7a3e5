#!/bin/sh
# Prints "N passed, N failed, N skipped" for the tests whose logs lie under the given folders:
# cmocka's cases, programs that died without naming one, and pytest's summary in pytest.log.
find "$@" -name '*.trs' -o -name pytest.log | sed 's/\.trs$/.log/' | xargs -r awk '
    FNR == 1 { named = listing = 0 }
    /test\(s\) run\.$/ { listing = 1 }
    /^\[ RUN      \]/ { listing = 0 }
    /^\[       OK \]/ { passed++ }
    /^\[  SKIPPED \]/ && !listing { skipped++ }
    /^\[  FAILED  \]/ && !listing { failed++; named = 1 }
    /^(FAIL|ERROR) .*\(exit status: [0-9]+\)$/ && !named { failed++ }
    FILENAME ~ /pytest.log$/ && / in [0-9.]+s/ {
        for (i = 1; i < NF; i++) {
            if ($(i + 1) ~ /^passed/) passed += $i
            if ($(i + 1) ~ /^(failed|error)/) failed += $i
            if ($(i + 1) ~ /^skipped/) skipped += $i
        }
    }
    END { printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped }'
