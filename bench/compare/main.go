//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

const help = `Usage: compare [FLAG...] [ROW...]

A ROW is one that -list prints, or a new one such as uws/pairs:4,4KiB,binary or nats/pipe,tls.
Tables go to standard output, and progress to standard error.

`

// bench is the flags, and what all runs share.
type bench struct {
	pattern, out, report string
	pprof, during        string
	rounds               int
	duration             time.Duration
	list                 bool

	serverCores   []int
	generatorCore int
	identity      identity
}

func main() {
	log.SetFlags(0)
	if len(os.Args) == 3 && (os.Args[1] == ceilingCommand || os.Args[1] == keeperCommand) {
		log.Fatal(serveCeiling(os.Args[2], os.Args[1] == keeperCommand))
	}
	var b bench
	flag.StringVar(&b.pattern, "rows", "", "run the rows that match this `regexp` (default all but ^growth/)")
	flag.BoolVar(&b.list, "list", false, "print the rows' names and run nothing")
	flag.IntVar(&b.rounds, "rounds", 5, "runs of each side of a row")
	flag.DurationVar(&b.duration, "duration", 1500*time.Millisecond, "the measured part of a run; twice that for paced")
	flag.StringVar(&hermod.program, "hermod", "bin/hermod", "the `program` to measure")
	flag.StringVar(&baseline.program, "baseline", "", "another hermod `program`, which takes the place of every peer")
	flag.StringVar(&b.out, "out", "bin/bench", "the `directory` for results.jsonl, chart.svg and profiles")
	flag.StringVar(&b.report, "report", "", "run nothing, and make the tables and the chart from this `file` of results")
	flag.StringVar(&b.pprof, "pprof", "", "save this `profile` of each run of Hermod: profile, mutex, trace, heap, allocs, ...")
	flag.StringVar(&b.during, "during", "", "run this shell `command` beside each measured part, with $PID, $URL, $KEY, $SIDE and $DURATION")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, help)
		flag.PrintDefaults()
	}
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.main(ctx, flag.Args())
	stop()
	if err != nil {
		log.Fatal("compare: ", err)
	}
}

func (b *bench) main(ctx context.Context, names []string) error {
	if b.rounds < 1 || b.duration <= 0 || b.duration > 2*time.Minute {
		return errors.New("-rounds must be 1 or more, and -duration above zero and at most 2m")
	}
	rows, err := b.pickRows(names)
	if err != nil {
		return err
	}
	if b.list {
		for _, r := range rows {
			fmt.Println(r.name)
		}
		return nil
	}
	if err := os.MkdirAll(b.out, 0o750); err != nil {
		return err
	}
	if b.report == "" {
		records, err := b.runRows(ctx, rows)
		return errors.Join(err, b.writeReport(outcomes(rows, records), records))
	}
	records, err := readRecords(b.report)
	if err != nil {
		return err
	}
	list := outcomes(rows, records)
	if len(list) == 0 {
		return fmt.Errorf("%s has no results for these rows: give the names and the -baseline that it was made with", b.report)
	}
	return b.writeReport(list, records)
}

// writeReport prints the tables and writes the chart. A missed target is no error; a failed run is.
func (b *bench) writeReport(list []outcome, records []record) error {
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

func (b *bench) pickRows(names []string) (rows []row, err error) {
	pattern, err := regexp.Compile(b.pattern)
	if err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	known := slices.Concat(comparisons(), growth())
	switch {
	case b.pattern != "", len(names) == 0 && (b.list || b.report != ""):
		rows = slices.DeleteFunc(slices.Clone(known), func(r row) bool { return !pattern.MatchString(r.name) })
	case len(names) == 0:
		rows = comparisons()
	}
	for _, name := range names {
		isNamed := func(r row) bool { return r.name == name }
		r, err := parseRow(name, 0)
		if i := slices.IndexFunc(known, isNamed); i >= 0 {
			r = known[i]
		} else if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(rows, isNamed) {
			rows = append(rows, r)
		}
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("no row matches %q: -list prints their names", b.pattern)
	}
	for i, r := range rows {
		if baseline.program != "" {
			rows[i] = r.againstBaseline()
		}
	}
	return rows, nil
}
