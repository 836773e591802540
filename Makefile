# make                      builds the tree in build/release
# make run                  runs an example on 4 ranks
# make test                 runs the tests; TESTS=word picks some
# make install PREFIX=dir   installs the tree, which can be moved afterwards
#
# PROFILE=dev gives a quick, unoptimised build.

PROFILE = release
PREFIX = /usr/local
TREE = build/$(PROFILE)

.PHONY: all run test install clean

all:
	cargo xtask install $(TREE) $(PROFILE)

run: all
	$(TREE)/bin/mpicc -O2 -o build/heat examples/heat.c -lm
	$(TREE)/bin/mpirun -n 4 build/heat

test: all
	.ci/prepare
	TUTTI_TEST_PREFIX="$(CURDIR)/$(TREE)" cargo test --workspace --no-fail-fast -- $(TESTS)

# The shell leaves the tilde in PREFIX=~/dir alone.
install:
	cargo xtask install "$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))" $(PROFILE)

clean:
	cargo clean
	rm -rf build
