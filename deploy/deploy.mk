PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*CAL_VERSION "\(.*\)"/\1/p' engine/base/version.h)
ARCHIVE := dist/calibd-$(VERSION).tar.gz
# A runtime that is not the system's is copied beside the program, which then needs no checkout.
BUNDLED = $(firstword $(wildcard $(addsuffix /libonnxruntime.so.1,$(ORT_NEWEST) $(ORT_PRIVATE)))) \
	$(wildcard $(DUCKDB)/libduckdb.so) \
	$(if $(ORT_CXX),$(ORT_CXX) $(wildcard $(ORT_LIBDIR)/libgcc_s.so.1))

.PHONY: demo demo-model install uninstall dist
demo:
	@deploy/deps.sh demo
	@$(MAKE) $(SUBMAKE_FLAGS) -s all
	@deploy/demo/run.sh $(BUILD)/fashion-int8.onnx $(BUILD)/calibd

demo-model: $(ORACLES_READY)
	@deploy/deps.sh demo
	$(ORACLES) deploy/demo/train.py

$(BUILD)/calibd-installed: ORT_RPATH = '$$ORIGIN/../lib/calibd'
$(BUILD)/calibd-installed: $(BUILD)/server/main.o $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -o $@ $^ $(LIBS)

install: $(BUILD)/calibd-installed
	install -D $< '$(DESTDIR)$(PREFIX)/bin/calibd'
	$(if $(strip $(BUNDLED)),install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib/calibd' $(BUNDLED))
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/man/man1' docs/calibd.1
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/doc/calibd' LICENSE docs/*.md
	install -d '$(DESTDIR)$(PREFIX)/lib/systemd/system'
	sed 's|/usr/local|$(PREFIX)|' deploy/calibd.service \
		>'$(DESTDIR)$(PREFIX)/lib/systemd/system/calibd.service'

uninstall:
	cd '$(DESTDIR)$(PREFIX)' && rm -rf bin/calibd lib/calibd lib/systemd/system/calibd.service \
		share/doc/calibd share/man/man1/calibd.1

dist:
	@git diff --quiet HEAD || echo 'The archive holds HEAD, without your uncommitted changes.' >&2
	@mkdir -p dist
	git archive --prefix=calibd-$(VERSION)/ -o $(ARCHIVE) HEAD
