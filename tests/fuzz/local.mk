# `make fuzz` runs each parser under libFuzzer, from the seeds and from what earlier runs found.
# For a long run: make fuzz FUZZ_SECONDS=600 FUZZ_SEED=0 FUZZ_TARGETS=cudnn
FUZZ_CC = clang
FUZZ_SECONDS = 5
FUZZ_SEED = 1
FUZZ_TARGETS = problem graph npy tuning cudnn onednn benchdnn pasted

fuzz_flags = -std=c11 -O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
fuzz_objects = $(patsubst %.c,fuzz/objects/%.o,$(filter %.c,$(core_sources) dispatch/quota.c dispatch/tuning.c \
	formats/file.c formats/lines.c formats/npy.c formats/problems.c $(import_sources) \
	graph/format.c graph/graph.c graph/kinds.c graph/parse.c graph/shapes.c graph/types.c))
fuzz_programs = fuzz/problem fuzz/graph fuzz/npy fuzz/tuning fuzz/import

$(fuzz_objects) $(fuzz_programs:fuzz/%=fuzz/objects/tests/fuzz/%.o): fuzz/objects/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(FUZZ_CC) $(DEFS) $(AM_CPPFLAGS) $(fuzz_flags) -fsanitize=fuzzer-no-link -MMD -MP \
	  -c -o $@ $<
-include $(fuzz_objects:.o=.d)

$(fuzz_programs): fuzz/%: fuzz/objects/tests/fuzz/%.o $(fuzz_objects)
	$(AM_V_CCLD)$(FUZZ_CC) $(fuzz_flags) -fsanitize=fuzzer -o $@ $^ $(JANSSON_LIBS) -lm

.PHONY: fuzz clean-fuzz
fuzz: $(fuzz_programs)
	@for target in $(FUZZ_TARGETS); do \
	  case $$target in *dnn|pasted) program=import;; *) program=$$target;; esac; \
	  $(MKDIR_P) fuzz/corpus/$$target; \
	  fuzz/$$program -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	    -artifact_prefix=fuzz/$$target- fuzz/corpus/$$target $(srcdir)/tests/fuzz/seeds/$$target \
	    2>fuzz/$$target.log || { tail -n 40 fuzz/$$target.log; exit 1; }; \
	  echo "$$target: `tail -n 1 fuzz/$$target.log`"; \
	done

clean-local: clean-fuzz
clean-fuzz:
	rm -rf fuzz

EXTRA_DIST += tests/fuzz
