# Included by the top Makefile, whose BIN it uses.
EXT_SOURCES := ext/pyproject.toml ext/CMakeLists.txt \
	$(wildcard ext/core/* ext/bindings/* ext/moetui_prefetch/*.py ext/moetui_prefetch/*.pyi)

.PHONY: extension

# Without a compiler everything else still works, so a failure is not fatal.
extension: .venv/base.stamp
	@$(MAKE) --no-print-directory --silent .venv/ext.stamp || \
		echo "The prefetch extension could not be built: prefetch-demo will not run." >&2

.venv/ext.stamp: $(EXT_SOURCES) .venv/base.stamp
	@command -v $(firstword $(CXX)) > /dev/null || \
		{ echo "There is no C++ compiler named $(CXX): install one, or set CXX." >&2; exit 1; }
	@echo "Building the prefetch extension, which takes about a minute."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt ./ext
	@touch $@
