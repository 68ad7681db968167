//go:build linux

package main

import (
	"slices"
	"strings"
)

// outcome is how a row did by one of its goals.
type outcome struct {
	row
	goal
	sides  [2]sample // the reference, and the subject
	failed bool
}

// sample is one side's figures, by round.
type sample struct {
	values         []float64
	generatorBound bool // in most rounds
}

// outcomes leaves out the rows that have no records.
func outcomes(rows []row, records []record) (list []outcome) {
	for _, r := range rows {
		own := slices.DeleteFunc(slices.Clone(records), func(run record) bool { return run.Row != r.name })
		for _, g := range r.goals {
			o := outcome{row: r, goal: g, failed: slices.ContainsFunc(own, func(run record) bool { return run.Error != "" })}
			o.sides = [2]sample{sampleOf(own, r.reference, g.measure), sampleOf(own, r.subject, g.measure)}
			if o.failed || len(o.sides[0].values) > 0 && len(o.sides[1].values) > 0 {
				list = append(list, o)
			}
		}
	}
	return list
}

func sampleOf(records []record, side contender, m measure) (s sample) {
	bound := 0
	for _, run := range records {
		if run.Side != side.label {
			continue
		}
		if s.values = append(s.values, m.of(run)); run.GeneratorBound {
			bound++
		}
	}
	s.generatorBound = 2*bound > len(s.values)
	return s
}

func (s sample) median() float64 {
	sorted := slices.Sorted(slices.Values(s.values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (o outcome) ratioOf(reference, subject float64) float64 {
	if o.inverse {
		return reference / subject
	}
	return subject / reference
}

func (o outcome) ratio() float64 { return o.ratioOf(o.sides[0].median(), o.sides[1].median()) }

// spread is the least and the greatest ratio within one round.
func (o outcome) spread() (low, high float64) {
	var ratios []float64
	for round := range min(len(o.sides[0].values), len(o.sides[1].values)) {
		ratios = append(ratios, o.ratioOf(o.sides[0].values[round], o.sides[1].values[round]))
	}
	return slices.Min(ratios), slices.Max(ratios)
}

func (o outcome) met() bool {
	if o.capped {
		return o.ratio() <= o.target
	}
	return o.ratio() >= o.target
}

// caseName is the row's name without its group, if the heading stands for that.
func (o outcome) caseName() string {
	if o.reference.server == baseline || o.heading == featuresHeading {
		return o.name
	}
	_, name, _ := strings.Cut(o.name, "/")
	return name
}
