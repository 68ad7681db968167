# Needs Go and a C compiler (for the race detector), and Node 20.19 or later to check
# the JavaScript, and Python 3.11 or later or micromamba to check the Python. Tools go into ./bin and ./node_modules.

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)/golangci-lint

NGINX := bin/nginx/usr/sbin/nginx
HAVE_NGINX := { nginx -v || /usr/sbin/nginx -v || $(NGINX) -v; } 2>/dev/null
NPM := $(shell command -v node >/dev/null && command -v npm)
VENV := bin/venv
NEW_PYTHON := python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
HAVE_PYTHON := $(shell $(NEW_PYTHON) && echo yes || command -v micromamba)

.PHONY: test quick test-go test-faults test-js test-python python team chaos soak fuzz bench bench-growth build dist packages lint cross nginx strace fmt clean

# Everything that CI checks. The parts after the first spend much of their time waiting, so two run at once.
test: test-go
	@$(MAKE) --no-print-directory -j 2 -o packages test-js test-faults e2e-cluster e2e-nats e2e-link e2e-data test-python

# For the daily loop: the Go linter, and the Go tests that need neither a cluster nor another language, without the race detector.
SLOW := /(chaos|conformance|backend/jetstream.*|internal/(cli|engine|dev/doctest|dev/release))$$
quick: lint
	go test -count=1 -p 4 -parallel 8 $$(go list ./... | grep -Ev '$(SLOW)')

# -count=1, since the test cache cannot see into the binary that some tests build.
test-go: lint cross nginx strace packages python
	PATH="$$PATH:$(CURDIR)/$(dir $(NGINX))" go test -race -count=1 -p 3 -parallel 4 -timeout 30m $$(go list ./... | grep -v '/chaos$$')
	@[ "$$(id -u)" = 0 ] || echo 'SKIPPED: the tests on a full disk. They need the right to mount one.'

# Each fault of the chaos test, without the race detector, which would take most of its time.
test-faults:
	go test -count=1 -timeout 30m ./chaos

# The end-to-end suite on another storage mode than memory.
e2e-%:
	go test -count=1 -timeout 30m -parallel 8 $(if $(filter nats link,$*),-race) ./e2e -mode $*

# Where there is no nginx, Debian's package is unpacked into ./bin: installing it would
# start a server on port 80. Only stale package lists need root, or sudo with no password.
nginx:
	@if $(HAVE_NGINX) || ! command -v apt-get >/dev/null; then exit; fi; \
	echo 'Fetching nginx with apt-get'; mkdir -p bin/nginx && cd bin/nginx || exit; \
	fetch() { apt-get -qq download nginx && dpkg-deb -x nginx_*.deb . && rm nginx_*.deb; }; \
	fetch || { $$([ "$$(id -u)" = 0 ] || echo sudo -n) apt-get -qq update && fetch; } || true
	@$(HAVE_NGINX) || { [ '$(CI)' != true ] && echo 'SKIPPED: the tests behind a proxy. They need nginx.'; } || \
		{ echo 'The tests behind a proxy need nginx.'; exit 1; }

# The chaos test slows a broker's disk with strace. Installing it needs root, or sudo with no password.
strace:
	@if command -v strace >/dev/null || ! command -v apt-get >/dev/null; then exit 0; fi; \
	echo 'Installing strace with apt-get'; apt="$$([ "$$(id -u)" = 0 ] || echo sudo -n) apt-get -qq"; \
	$$apt -y install strace || { $$apt update && $$apt -y install strace; } || true
	@command -v strace >/dev/null || { [ '$(CI)' != true ] && echo 'SKIPPED: the tests on a slow disk. They need strace.'; } || \
		{ echo 'The tests on a slow disk need strace.'; exit 1; }

packages:
	$(if $(NPM),npm ci --ignore-scripts --no-audit --no-fund)

# Installs Chromium if it is missing and apt-get may be run. With CI=true, what
# cannot run fails instead of being skipped.
test-js: packages python
ifneq ($(NPM),)
	npm run lint
	npm test
else ifeq ($(CI),true)
	$(error the checks of the JavaScript need Node and npm)
else
	@echo 'SKIPPED: all checks of the JavaScript (client, console and examples). They need Node and npm.'
endif

# bin/venv/bin/python, with the pinned tools and this checkout's package. They come from pip's index, or else from conda-forge.
python: $(if $(HAVE_PYTHON),$(VENV)/installed)
$(VENV)/installed: python/requirements-dev.txt python/pyproject.toml
	rm -rf $(VENV)
	$(NEW_PYTHON) && python3 -m venv $(VENV) && $(VENV)/bin/python -m pip install -q --retries 1 -r $< || { \
		echo 'pip could not install the Python tools. Trying conda-forge with micromamba.'; rm -rf $(VENV); \
		micromamba create -q -y -p '$(CURDIR)/$(VENV)' -c conda-forge python=3.11 $$(cat $<); }
	$(VENV)/bin/python -m pip install -q --root-user-action ignore --no-index --no-build-isolation -e python
	touch $@

test-python: python
ifneq ($(HAVE_PYTHON),)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy --config-file python/pyproject.toml --cache-dir bin/cache/mypy python/src conformance/drivers/driver.py examples/team/backend
	$(VENV)/bin/pytest -q -p no:cacheprovider python
else ifeq ($(CI),true)
	$(error the checks of the Python need Python 3.11 or later, or micromamba)
else
	@echo 'SKIPPED: all checks of the Python. They need Python 3.11 or later, or micromamba.'
endif

# Runs examples/team until Ctrl-C.
team: build python
	$(if $(and $(NPM),$(HAVE_PYTHON)),,$(error the example needs Node, npm, and Python 3.11 or later or micromamba))
	@[ -d node_modules/react-dom ] || $(MAKE) --no-print-directory packages
	@exec node examples/team/start.mjs

# Breaks brokers at random while clients use them. The seed, which is printed, picks the
# faults: `make chaos SEED=7 DURATION=1h`. MODES and FAULTS are regular expressions that narrow
# the run, and PROGRAM is another build to test: `make chaos MODES=data FAULTS=repeat PROGRAM=old/hermod`.
# GOFLAGS=-race gives the brokers the race detector.
SEED ?= 0
chaos: strace
	go test -count=1 -timeout 0 -v -run 'TestRandomFaults/($(MODES))' ./chaos -seed $(SEED) -duration $(or $(DURATION),3m) \
		-faults '$(FAULTS)' -program '$(abspath $(PROGRAM))'

# Keeps a hub and an edge busy with clients that come, go, stall and misbehave. Needs Linux, and
# a file limit of 1.5 times the connections. A broker that passes MEMORY, in MiB, is killed.
CONNECTIONS ?= 10000
MEMORY ?= 512
soak:
	go test -count=1 -timeout 0 -v ./soak -seed $(SEED) -duration $(or $(DURATION),15m) -connections $(CONNECTIONS) -memory $(MEMORY)

# Runs in turn each fuzz target whose `directory:name` matches FUZZ, and fails if any did:
# `make fuzz FUZZ='wire|socket' FUZZTIME=30s FUZZWORKERS=1`. Go 1.26 sometimes reports the end of
# FUZZTIME as a failure with no input (https://go.dev/issue/75804), which is none.
FUZZ ?= .
FUZZTIME ?= 10m
fuzz:
	@targets=$$(grep -r --include='*_test.go' --exclude-dir=node_modules '^func Fuzz' . | \
		sed 's|/[^/:]*:func \([^(]*\).*|:\1|' | sort | grep -E '$(FUZZ)') || { echo 'No fuzz target matches $(FUZZ)'; exit 1; }; \
	output=$$(mktemp); trap 'rm -f "$$output"' EXIT; \
	for target in $$targets; do \
		echo "$$target"; \
		go test -run '^$$' -fuzz "^$${target#*:}\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x \
			$(FUZZWORKERS:%=-parallel %) "$${target%:*}" 2>&1 | tee "$$output"; \
		grep -Eq '^(ok[[:space:]]|    context deadline exceeded$$)' "$$output" && ! grep -q 'Failing input' "$$output" || \
			failed="$$failed $$target"; \
	done; \
	[ -z "$$failed" ] || { echo "FAILED:$$failed"; exit 1; }

# Measures Hermod beside its peers, which it installs into ./bin. Needs Linux, two cores
# and npm. `make bench ARGS=-h` lists the options.
bench: build
	go build -o bin/ ./bench/compare
	bin/compare $(ARGS)

bench-growth:
	@$(MAKE) --no-print-directory bench ARGS='-rows ^growth/ $(ARGS)'

# `make build VERSION=v1.2.3` sets what `hermod version` prints.
build:
	go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/hermod

# The files of a release, in ./dist. Needs git, npm and Python. `make dist PLATFORMS=linux/arm64` makes fewer.
PLATFORMS ?= $(foreach os,linux darwin windows,$(os)/amd64 $(os)/arm64)
dist: packages python
	rm -rf dist
	go run ./internal/dev/release $(PLATFORMS)

# The linter also reports files that gofmt would change.
lint: $(LINT)
	go mod tidy -diff
	$(LINT) run --allow-parallel-runners ./...

# Every system with code of its own, and the broker's core on a 32-bit target.
cross:
	GOOS=darwin GOARCH=arm64 go build ./...
	GOOS=windows GOARCH=amd64 go build ./...
	GOOS=linux GOARCH=arm go build .

fmt: $(LINT)
	$(LINT) fmt ./...
	go mod tidy

clean:
	rm -rf bin dist node_modules js/types

$(LINT):
	GOBIN='$(CURDIR)/$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
