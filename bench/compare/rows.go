//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

// row compares two contenders. Its name is GROUP/CASE.
type row struct {
	name               string
	heading            string // of its group
	subject, reference contender
	goals              []goal
}

// contender is one side of a row.
type contender struct {
	label    string
	server   *server
	flags    []string
	protocol load.Protocol
	scenario load.Scenario
	// room, if set, takes the place of the scenario, and roomProtocol that of the protocol.
	room         roomLoad
	roomProtocol roomProtocol
	// http, if set, takes the place of both.
	http httpLoad
	tls  bool
	// warm lengthens the load before the measured part, and cold leaves it out.
	warm, cold bool
	// edge gives the server an upstream, on the generator's core.
	edge       bool
	fullWindow bool
	// cores is set in a row that compares numbers of them. The second may be the
	// generator's, which therefore does not spin.
	cores int
}

// goal is a target for the ratio of the two sides. Zero is none.
type goal struct {
	measure
	target float64
}

// group is a peer, and the route on which Hermod offers the same.
type group struct {
	heading         string
	peer            *server
	route, protocol load.Protocol
}

var groups = map[string]group{
	"uws":        {"uWebSockets, against /pub and /sub", uws, load.Bare{}, load.Bare{}},
	"nats":       {"NATS, against /multi", nats, load.Multi{}, natsProtocol{}},
	"centrifugo": {"Centrifugo with history, against /multi?meta=1", centrifugo, load.Multi{Meta: true}, centrifugoProtocol{}},
	"ceiling":    {"A server that only relays, against /pub and /sub", ceiling, load.Bare{}, load.Bare{}},
	"keeper":     {"A server that only relays and copies into 256 MiB, against /pub and /sub", keeper, load.Bare{}, load.Bare{}},
	"edge":       {"A lone broker, against an edge", hermod, load.Bare{}, load.Bare{}},
	"sse":        {"Hermod's WebSockets, against its event streams", hermod, load.Events{}, load.Bare{}},
}

func comparisons() (rows []row) {
	add := func(name string, target float64) { rows = append(rows, must(parseRow(name, target))) }
	add("uws/fanout:1", 1.1)
	add("uws/fanout:32", 1.5)
	add("uws/fanout:256", 4)
	add("uws/pairs:1", 1.2)
	add("uws/pairs:16", 1.5)
	add("uws/pairs:16,warm", 1.5)
	add("uws/pipe", 4.5)
	for _, scenario := range []string{"pairs:4", "fanout:8"} {
		for _, size := range []string{"500B", "2kB", "8kB"} {
			add("uws/"+scenario+","+size+",cold", 1.2)
		}
	}
	for _, scenario := range []string{"fanout:32", "pairs:16"} {
		for _, size := range []string{"1KiB", "16KiB"} {
			for _, content := range []string{"ascii", "utf8", "binary"} {
				add("uws/"+scenario+","+size+","+content, 1)
			}
		}
	}
	add("uws/paced", 1)
	add("uws/idle", 1.3)
	add("uws/fanout:32,tls", 1.25)
	add("uws/pairs:16,tls", 1.25)
	add("uws/idle,tls", 1)
	rows = append(rows, postRow())
	add("nats/fanout:1", 1.6)
	add("nats/fanout:32", 3)
	add("nats/pairs:16", 2)
	add("nats/pipe", 2.5)
	add("nats/fanout:32,tls", 1.5)
	add("centrifugo/fanout:32", 5)
	add("centrifugo/pairs:16", 5)
	add("centrifugo/resume", 4)
	add("centrifugo/fanout:32,tls", 1.5)
	for _, scenario := range []string{"fanout:1", "fanout:32", "pairs:1", "pairs:16", "pipe"} {
		add("ceiling/"+scenario, 0)
	}
	for _, size := range []string{"500B", "2kB", "8kB"} {
		add("keeper/pairs:4,"+size+",cold", 0)
	}
	add("edge/fanout:32", 0.7)
	add("sse/fanout:1", 0.9)
	add("sse/fanout:32", 0.9)
	return slices.Concat(rows, keyValueRows(), presenceRows(), callRows(), jobRows(), featureRows())
}

// parseRow reads GROUP/SCENARIO, which may go on with commas and a size, a content, tls, warm or cold.
func parseRow(name string, target float64) (row, error) {
	groupName, options, _ := strings.Cut(name, "/")
	g, ok := groups[groupName]
	if !ok {
		return row{}, fmt.Errorf("%s: a row starts with uws/, nats/, centrifugo/, ceiling/, keeper/, edge/ or sse/", name)
	}
	words := strings.Split(options, ",")
	scenario, err := load.Parse(words[0])
	if err != nil {
		return row{}, err
	}
	subject := contender{label: hermod.name, server: hermod, protocol: g.route, scenario: scenario}
	for _, word := range words[1:] {
		switch size, err := humanize.ParseBytes(word); {
		case word == "tls":
			subject.tls = true
		case word == "warm":
			subject.warm = true
		case word == "cold":
			subject.cold = true
		case err == nil:
			subject.scenario.Size = int(size)
		case subject.scenario.Content.UnmarshalText([]byte(word)) != nil:
			return row{}, fmt.Errorf("%s: %q is not a size, ascii, utf8, json, binary, tls, warm or cold", name, word)
		}
	}
	r := row{name: name, heading: g.heading, subject: subject, reference: subject}
	r.reference.label, r.reference.server, r.reference.protocol = g.peer.name, g.peer, g.protocol
	switch groupName {
	case "sse":
		r.subject.label, r.reference.label = "event streams", "WebSockets"
	case "edge":
		r.subject.label, r.subject.edge, r.reference.label = "edge", true, "lone"
	}
	for _, m := range measuresOf[scenario.Kind] {
		r.goals = append(r.goals, goal{m, target})
	}
	return r, nil
}

func postRow() row {
	return row{
		"uws/post", groups["uws"].heading,
		contender{label: hermod.name, server: hermod, http: postSingly}, contender{label: uws.name, server: uws, http: postSingly},
		[]goal{{sendsPerCPUSecond, 0.8}},
	}
}

// againstBaseline puts another build of Hermod in the place of the reference.
func (r row) againstBaseline() row {
	r.heading = "The baseline, against Hermod"
	r.subject.label = hermod.name
	r.reference = r.subject
	r.reference.label, r.reference.server = baseline.name, baseline
	goals := r.goals
	r.goals = nil
	for _, g := range goals {
		r.goals = append(r.goals, goal{measure: g.measure})
	}
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
