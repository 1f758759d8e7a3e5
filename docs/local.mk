EXTRA_DIST += docs
if CLI
dist_man_MANS = docs/convoy.1
endif

# `make figures-cpu` and `make figures-gpu` measure; `make charts` draws what they wrote.
figures = $(srcdir)/docs/figures
FIGURE_CPU = icelake
FIGURE_ISAS = avx512 avx2
.PHONY: figures-int8 figures-cpu figures-gpu sweep charts
figures-cpu: all
	for isa in $(FIGURE_ISAS); do for layout in nchw nhwc; do \
	  ./convoy bench $(srcdir)/bench/suites/cpu.txt --threads 1 --isa $$isa --json \
	    --set layout=$$layout >$(figures)/cpu/$(FIGURE_CPU)-$$isa-$$layout.jsonl || exit; done; done
figures-int8: all
	for mode in avx512-nchw avx512-nhwc avx2-nhwc; do isa=$${mode%-*}; \
	  ./convoy bench $(srcdir)/bench/suites/cpu.txt --threads 1 --isa $$isa --json \
	    $$(test $$isa = avx512 || echo --no-verify) --set "dtype=u8 scale=1 layout=$${mode#*-}" \
	    >$(figures)/int8/$(FIGURE_CPU)-$$mode.jsonl || exit; done
figures-gpu: all
	for mode in math=fp32 math=tf32 dtype=bf16; do for layout in nchw nhwc; do \
	  ./convoy bench $(srcdir)/bench/suites/gpu.txt --device cuda --json \
	    --set "$$mode layout=$$layout" >$(figures)/gpu/$${mode#*=}-$$layout.jsonl || exit; done; done
SWEEP_DEVICE = cpu
SWEEP_SEED = 79
sweep: all
	python3 $(srcdir)/bench/cost/layers.py $(SWEEP_DEVICE) $(SWEEP_SEED) 300 | grep -v '^pass ' | \
	  ./convoy bench /dev/stdin --device $(SWEEP_DEVICE) --threads 1 --budget 0.1 --json | \
	  python3 $(srcdir)/python/tools/behind.py
charts:
	python3 $(srcdir)/python/tools/chart.py 'Speed-up over oneDNN, on one core' \
	  $(figures)/cpu/$(FIGURE_CPU)-*.jsonl >$(figures)/cpu.svg
	python3 $(srcdir)/python/tools/chart.py 'Speed-up over cuDNN' \
	  $(figures)/gpu/*.jsonl >$(figures)/gpu.svg
	python3 $(srcdir)/python/tools/chart.py 'Whole networks: speed-up over the best peer' \
	  $(figures)/networks/*.jsonl >$(figures)/networks.svg
