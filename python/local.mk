EXTRA_DIST += pyproject.toml python/build_hook.py python/convoy python/dlpack.cdef python/tests \
	python/tools

dist-hook:
	find $(distdir)/python -name __pycache__ -prune -exec rm -r {} +
