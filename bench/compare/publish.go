//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// publish prints the tables and writes the chart. A missed target is no error; a failed run is.
func (b *bench) publish(rows []row, records []record) error {
	list := outcomes(rows, records)
	if len(list) == 0 {
		return nil
	}
	writeTables(os.Stdout, list, records)
	if svg := chart(list); svg != nil {
		if err := os.WriteFile(filepath.Join(b.out, "chart.svg"), svg, 0o600); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(list, func(o outcome) bool { return o.failed }) {
		return errors.New("some runs failed")
	}
	return nil
}

// republish publishes the results that -report names.
func (b *bench) republish(rows []row) error {
	records, err := readRecords(b.report)
	if err != nil {
		return err
	}
	if len(outcomes(rows, records)) == 0 {
		return fmt.Errorf("%s has no results for these rows: give the names and the -baseline that it was made with", b.report)
	}
	return b.publish(rows, records)
}
