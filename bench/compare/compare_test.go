//go:build linux

package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

func TestTablesAndChart(t *testing.T) {
	var records []record
	add := func(row, side string, runs ...record) {
		for _, run := range runs {
			run.Row, run.Side = row, side
			records = append(records, run)
		}
	}
	add("uws/pipe", "uWebSockets", record{PerCPUSecond: 1000}, record{PerCPUSecond: 2000}, record{PerCPUSecond: 9000})
	add("uws/pipe", "Hermod", record{PerCPUSecond: 7000, GeneratorBound: true}, record{PerCPUSecond: 6000, GeneratorBound: true}, record{PerCPUSecond: 4500})
	add("uws/idle", "uWebSockets", record{BytesPerConnection: 2000})
	add("uws/idle", "Hermod", record{BytesPerConnection: 4000})
	add("sse/fanout:1", "WebSockets", record{PerCPUSecond: 10_000})
	add("sse/fanout:1", "event streams", record{PerCPUSecond: 9500})
	add("nats/pipe", "NATS", record{Error: "it stopped"})
	add("growth/depth", "3", record{PerCPUSecond: 1e6})
	add("growth/depth", "30", record{PerCPUSecond: 5e5})

	list := outcomes(append(comparisons(), growth()...), records)
	var tables strings.Builder
	writeTables(&tables, list, records)
	for _, want := range []string{
		"| pipe | deliveries per CPU-second | 2 k | 6 k † | **3.00** | 0.50 to 7.00 | ≥ 4.5 | **no** |",
		"| idle | memory per connection | 2,000 B | 4,000 B | **0.50** | 0.50 to 0.50 | ≥ 1.3 | **no** |",
		"| fanout:1 | deliveries per CPU-second | 10 k | 10 k | **0.95** | 0.95 to 0.95 | ≥ 0.9 | yes |",
		"| failed |",
		"| depth | CPU time per operation | 3: 1,000 ns | 30: 2,000 ns | **2.00** | 2.00 to 2.00 | ≤ 1.25 | **no** |",
	} {
		if !strings.Contains(tables.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &tables)
		}
	}
	var svg struct {
		Bars []struct {
			Fill string `xml:"fill,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(chart(list), &svg); err != nil || len(svg.Bars) != 2 || svg.Bars[0].Fill != aheadColour || svg.Bars[1].Fill != behindColour {
		t.Errorf("the chart has the bars %v, %v", svg.Bars, err)
	}
}

func startNATS(t *testing.T) (url string) {
	server := must(natsserver.NewServer(&natsserver.Options{
		Host: "127.0.0.1", Port: -1, NoSigs: true, JetStream: true, StoreDir: t.TempDir(),
		Websocket: natsserver.WebsocketOpts{Host: "127.0.0.1", Port: -1, NoTLS: true},
	}))
	server.Start()
	t.Cleanup(server.Shutdown)
	if !server.ReadyForConnections(startLimit) {
		t.Fatal("NATS did not start")
	}
	return server.WebsocketURL()
}

func TestNATSProtocol(t *testing.T) {
	url := startNATS(t)
	result, err := checkedRun(t.Context(), load.Options{
		URL: must(load.ParseURL(url)), Protocol: natsProtocol{}, Prefix: "t", Duration: 50 * time.Millisecond,
		Scenario: load.Scenario{Kind: load.Flood, N: 200, Topics: 2, Subscribers: 2, Size: 1000, Content: load.Binary},
	})
	if err != nil || result.Operations < 800 {
		t.Errorf("%+v, %v", result, err)
	}
	// These are more bytes than NATS sends before it asks for a sign of progress.
	result, err = checkedRun(t.Context(), load.Options{
		URL: must(load.ParseURL(url)), Protocol: natsBucket{storage: "memory"}, Prefix: "t",
		Scenario: load.Scenario{Kind: load.Fetch, N: 16, Topics: 1, Subscribers: 1, Children: 200, Size: 32 << 10},
	})
	if err != nil || result.Operations != 200 {
		t.Errorf("from a bucket: %+v, %v", result, err)
	}
}

func TestReportSaysWhenItsResultsFitNoRow(t *testing.T) {
	for results, fits := range map[string]bool{
		`{"row":"nats/pipe","side":"Hermod","per_cpu_s":2} {"row":"nats/pipe","side":"NATS","per_cpu_s":1}`: true,
		`{"row":"nats/pipe","side":"Hermod"} {"row":"nats/pipe","side":"baseline"}`:                         false,
		`{"row":"nats/pipe:7","side":"Hermod"} {"row":"nats/pipe:7","side":"NATS"}`:                         false,
		``: false,
	} {
		dir := t.TempDir()
		b := bench{rounds: 1, duration: time.Second, out: dir, report: filepath.Join(dir, "results.jsonl")}
		if err := os.WriteFile(b.report, []byte(results), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := b.main(t.Context(), nil); fits != (err == nil) || !fits && !strings.Contains(err.Error(), "-baseline") {
			t.Errorf("%s: got %v", results, err)
		}
	}
}
