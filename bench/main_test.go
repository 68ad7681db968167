// Package bench_test measures the real binary. Each benchmark says how, and docs/performance.md has the results.
package bench_test

import (
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func TestMain(m *testing.M) { binary.Main(m) }
