//go:build linux

package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

func (o outcome) cells() []string {
	cells := []string{o.caseName(), o.title}
	if o.failed {
		return append(cells, "", "", "", "", "", "failed")
	}
	for i, side := range []contender{o.reference, o.subject} {
		cell := o.format(o.sides[i].median())
		if o.labelsCells() {
			cell = side.label + ": " + cell
		}
		if o.sides[i].generatorBound {
			cell += " †"
		}
		cells = append(cells, cell)
	}
	low, high := o.spread()
	cells = append(cells, fmt.Sprintf("**%.2f**", o.ratio()), fmt.Sprintf("%.2f to %.2f", low, high))
	if o.target == 0 {
		return append(cells, "", "")
	}
	bound, verdict := "≥", "**no**"
	if o.capped {
		bound = "≤"
	}
	if o.met() {
		verdict = "yes"
	}
	return append(cells, fmt.Sprint(bound, " ", o.target), verdict)
}

// labelsCells tells whether the sides differ from row to row, so that no column can name them.
func (o outcome) labelsCells() bool {
	return o.heading == growthHeading || o.heading == featuresHeading
}

func writeTables(w io.Writer, list []outcome, records []record) {
	var settings []string
	for _, run := range records {
		if !slices.Contains(settings, run.Setting) {
			settings = append(settings, run.Setting)
			fmt.Fprintln(w, run.Setting)
		}
	}
	heading, bound := "", false
	for _, o := range list {
		if o.heading != heading {
			heading = o.heading
			columns := o.reference.label + " | " + o.subject.label
			if o.labelsCells() {
				columns = "From | To"
			}
			fmt.Fprintf(w, "\n### %s\n\n| Case | Measure | %s | Ratio | Spread | Target | Met |\n|---|---|--:|--:|--:|---|---|---|\n", heading, columns)
		}
		fmt.Fprintf(w, "| %s |\n", strings.Join(o.cells(), " | "))
		bound = bound || o.sides[0].generatorBound || o.sides[1].generatorBound
	}
	fmt.Fprintln(w, "\nFigures are medians, and the ratio is theirs. The spread is the least and the greatest ratio within a round.")
	if bound {
		fmt.Fprintln(w, "† The server had time to spare, and the generator was the busier of the two.")
	}
}
