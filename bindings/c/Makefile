# Builds the library with cargo, and installs it as C programs expect it on Linux.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO_FLAGS ?=
NM ?= nm
OBJCOPY ?= objcopy
RUSTC ?= rustc
CARGO_TARGET_DIR ?= $(abspath ../../target)
export CARGO_TARGET_DIR

built := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
programs := $(built)/c
root := $(DESTDIR)$(abspath $(PREFIX))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
cargo_build := cargo build --locked --profile $(PROFILE) $(CARGO_FLAGS)

# Programs are built against the installed files, as a user's are.
pkg_config := PKG_CONFIG_PATH=$(root)/lib/pkgconfig pkg-config ratecell
warnings := -O2 -g -Wall -Wextra -Wpedantic -Wconversion -Werror
shared := $$($(pkg_config) --cflags --libs) -Wl,-rpath,$(root)/lib
static := $$($(pkg_config) --cflags --libs --static | sed 's/-lratecell/-l:libratecell.a/')
tests := $(addprefix $(programs)/,api calendars permits receipts)
valgrind := valgrind --quiet --error-exitcode=1 --leak-check=full
suppressed := --suppressions=valgrind.supp --num-callers=40

.PHONY: library install run test bench header

library:
	$(cargo_build)

# cargo's archive exports the symbols of Rust's runtime, such as rust_eh_personality, which clash with
# those of any other Rust library in the program. This one exports only what the shared library does.
# - Section groups are dissolved, or the linker would drop ours for another library's of the same name.
# - The bitcode goes, since a linker's plugin may be too old to read it.
# - There is no --gc-sections, which would turn weak references to newer glibc functions into strong ones.
$(built)/libratecell.a: library
	$(NM) -D --defined-only $(built)/libratecell_c.so | awk '/ ratecell_/ { print $$3 }' >$@.exports
	$(LD) -r --force-group-allocation $$(sed 's/^/-u /' $@.exports) \
	    $(built)/libratecell_c.a -o $(built)/ratecell.o
	$(OBJCOPY) --keep-global-symbols=$@.exports -R .llvmbc -R .llvmcmd $(built)/ratecell.o
	$(AR) rcs $@ $(built)/ratecell.o

install: library $(built)/libratecell.a
	install -D -m 644 include/ratecell.h $(root)/include/ratecell.h
	install -D -m 644 $(built)/libratecell.a $(root)/lib/libratecell.a
	install -m 755 $(built)/libratecell_c.so $(root)/lib/libratecell.so.0
	ln -sf libratecell.so.0 $(root)/lib/libratecell.so
	mkdir -p $(root)/lib/pkgconfig $(programs)
	sed 's|@PREFIX@|$(abspath $(PREFIX))|; s|@VERSION@|$(version)|' ratecell.pc.in \
	    >$(root)/lib/pkgconfig/ratecell.pc

$(programs)/take: examples/take.c install
	$(CC) -std=c99 $(warnings) $< $(shared) -o $@

$(programs)/threads: examples/threads.cpp install
	$(CXX) -std=c++17 $(warnings) $< $(static) -o $@

$(tests): $(programs)/%: tests/%.c install
	$(CC) -std=c99 $(warnings) $< $(static) -o $@

$(programs)/unloading: tests/unloading.c install
	$(CC) -std=c99 $(warnings) $< -ldl -o $@

# With LTO the runtime's symbols lie in the neighbour's one object, so they clash under any PROFILE.
$(programs)/libneighbour.a: tests/neighbour/lib.rs | install
	$(RUSTC) --edition 2024 --crate-type staticlib -C lto $< -o $@

$(programs)/neighbour: tests/neighbour/main.c $(programs)/libneighbour.a install
	$(CC) -std=c99 $(warnings) $< $(programs)/libneighbour.a $(static) -o $@-first
	$(CC) -std=c99 $(warnings) $< $(static) $(programs)/libneighbour.a -o $@

$(programs)/bench: benches/bench.c install
	$(CC) -std=c99 $(warnings) $< $(shared) -o $@

run: $(programs)/take
	table=$$(mktemp -d) && $< $$table/logins 2/min ann ann ann bob && rm -r $$table

test: $(tests) $(addprefix $(programs)/,take threads unloading neighbour)
	scratch=$$(mktemp -d) && trap 'rm -r $$scratch' EXIT && \
	    $(valgrind) $(programs)/take $$scratch/logins 2/min ann ann ann bob && \
	    $(valgrind) $(programs)/api $$scratch/table && \
	    $(valgrind) $(suppressed) $(programs)/calendars $$scratch/month && \
	    $(valgrind) $(programs)/receipts $$scratch/tokens && \
	    $(valgrind) $(suppressed) $(programs)/permits $$scratch/permits
	$(valgrind) $(programs)/threads
	$(programs)/unloading $(root)/lib/libratecell.so
	$(programs)/neighbour-first
	$(programs)/neighbour

bench: $(programs)/bench
	$(cargo_build) --example bench
	$(built)/examples/bench $<

header:
	cargo check --locked --features header
