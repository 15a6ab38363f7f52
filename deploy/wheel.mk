# One wheel with the client, the daemon and the libraries that the daemon links.
WHEEL_READY := $(call stamp,wheel,deploy/requirements-wheel.txt)
WHEEL_STAGE := $(BUILD)/wheel

.PHONY: wheel build-wheel
wheel:
	@deploy/deps.sh python
	@$(MAKE) $(SUBMAKE_FLAGS) build-wheel

# Its runtime comes from PyPI, and needs no C++ library but the system's.
$(BUILD)/calibd-wheel: ORT_LIBS = -Wl,-rpath,'$$ORIGIN' -ldl
$(BUILD)/calibd-wheel: $(BUILD)/server/main.o $(BUILD)/deploy/without_jbig.o $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -s -o $@ $^ $(LIBS:-ltiff=-l:libtiff.a) \
		$(filter-out -ltiff -ljbig,$(shell pkg-config --static --libs libtiff-4))

build-wheel: $(BUILD)/calibd-wheel $(WHEEL_READY)
	@rm -rf $(WHEEL_STAGE) dist/calibd-*.whl
	@install -D $< $(WHEEL_STAGE)/calibd/bin/calibd
	@install -m 644 -t $(WHEEL_STAGE)/calibd/bin $(DUCKDB)/libduckdb.so /usr/share/misc/magic.mgc
	@deploy/wheel-notices.sh $< $(DUCKDB) $(WHEEL_STAGE)/notices
	@cp -r LICENSE $(addprefix api/python/,calibd pyproject.toml setup.py) $(WHEEL_STAGE)
	$(DEPS)/wheel/bin/python -m pip wheel -q --no-deps -w $(WHEEL_STAGE)/plain ./$(WHEEL_STAGE) \
		--disable-pip-version-check
	PATH=$(abspath $(DEPS))/wheel/bin:$$PATH auditwheel repair -w dist $(WHEEL_STAGE)/plain/*.whl
