package conformance_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/client"
)

// goDriver drives the Go client, as those in drivers/ do the others.
type goDriver struct {
	ctx     context.Context
	running sync.WaitGroup
	things  sync.Map // by N, or for a job by [goJob]

	mu      sync.Mutex
	reports *json.Encoder
}

type goClient struct {
	*client.Client
	tokens chan string
}

type goJob struct {
	worker int
	name   string
}

type runningJob struct {
	*client.Job
	end chan command
}

func serveGo(commands io.Reader, reports io.Writer) error {
	ctx, cancel := context.WithCancel(context.Background())
	d := &goDriver{ctx: ctx, reports: json.NewEncoder(reports)}
	defer d.running.Wait()
	defer cancel()
	for decoder := json.NewDecoder(commands); ; {
		var c command
		if err := decoder.Decode(&c); err != nil {
			return err
		}
		d.start(c)
	}
}

func (d *goDriver) report(r report) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.reports.Encode(r)
}

func (d *goDriver) event(c command, format string, args ...any) {
	d.report(report{N: c.N, Event: fmt.Sprintf(format, args...)})
}

func (d *goDriver) answer(c command, r report, err error) {
	if r.N = c.N; err != nil {
		r.Answer = errorText(err)
	} else if r.Answer == "" {
		r.Answer = "ok"
	}
	d.report(r)
}

func errorText(err error) string {
	if lost, ok := errors.AsType[*client.LostError](err); ok {
		return "lost " + lost.Reason
	}
	code, ok := errors.AsType[client.Code](err)
	switch {
	case errors.Is(err, client.ErrClosed):
		return "error closed"
	case code == client.ErrFailed:
		return "error " + strings.Replace(err.Error(), ":", "", 1)
	case ok:
		return "error " + string(code)
	}
	return "error " + err.Error()
}

// thing waits until the command n has made its thing.
func (d *goDriver) thing(n int) any {
	made, _ := d.things.LoadOrStore(n, make(chan any, 1))
	select {
	case thing := <-made.(chan any):
		made.(chan any) <- thing
		return thing
	case <-d.ctx.Done():
		return nil
	}
}

func (d *goDriver) keep(c command, thing any) {
	made, _ := d.things.LoadOrStore(c.N, make(chan any, 1))
	made.(chan any) <- thing
}

// start does at once what must keep its order.
func (d *goDriver) start(c command) {
	switch c.Do {
	case "connect":
		cl := &goClient{tokens: make(chan string, 1)}
		d.keep(c, cl)
		d.running.Go(func() { d.connect(c, cl) })
	case "token":
		d.thing(c.On).(*goClient).tokens <- c.Body
	case "send":
		d.send(c, d.thing(c.On).(*goClient))
	case "update":
		d.answer(c, report{}, d.thing(c.On).(*client.Membership).Update([]byte(c.Body)))
	case "write", "finish", "fail":
		job, _ := d.things.Load(goJob{c.On, c.Target})
		if c.Do != "write" {
			job.(runningJob).end <- c
			return
		}
		_, err := job.(runningJob).Write([]byte(c.Body))
		d.answer(c, report{}, err)
	default:
		d.running.Go(func() { d.run(c) })
	}
}

func (d *goDriver) run(c command) {
	switch thing := d.thing(c.On).(type) {
	case *goClient:
		d.ask(c, thing.Client)
	case *client.Worker:
		d.answer(c, report{}, thing.Drain(d.ctx))
	case *client.Call:
		d.answer(c, report{}, thing.Cancel(d.ctx))
	case *client.Membership:
		thing.Leave()
		d.answer(c, report{}, nil)
	case io.Closer:
		d.answer(c, report{}, thing.Close())
	}
}

func (d *goDriver) connect(c command, cl *goClient) {
	last := client.Open
	o := client.Options{Failover: c.URLs[1:], OnState: func(state client.State, _ error) {
		if state != last {
			last = state
			d.event(c, "%s", state)
		}
	}}
	o.Token = func(ctx context.Context) (string, error) {
		if !c.Asks {
			return c.Token, nil
		}
		d.report(report{N: c.N, Asks: true, Endpoints: client.Endpoints(ctx)})
		select {
		case token := <-cl.tokens:
			return token, nil
		case <-d.ctx.Done():
			return "", d.ctx.Err()
		}
	}
	var err error
	cl.Client, err = client.Dial(d.ctx, c.URLs[0], o)
	d.answer(c, report{}, err)
}

func (d *goDriver) send(c command, cl *goClient) {
	send := cl.SendAsync
	if c.Binary {
		send = cl.SendBinaryAsync
	}
	if c.Key != "" {
		c.Target += "?key=" + c.Key
	}
	pending, err := send(d.ctx, c.Target, []byte(c.Body))
	d.running.Go(func() {
		var id string
		if err == nil {
			id, err = pending.Wait(d.ctx)
		}
		d.answer(c, report{ID: id}, err)
	})
}

func (d *goDriver) ask(c command, cl *client.Client) {
	var (
		r   report
		err error
	)
	switch ctx := d.ctx; c.Do {
	case "close":
		if cl != nil {
			err = cl.Close()
		}
	case "refresh":
		err = cl.Refresh(ctx)
	case "set":
		r.ID, err = cl.Set(ctx, c.Target, []byte(c.Body), client.SetOptions{IfID: c.IfID})
	case "delete":
		err = cl.Delete(ctx, c.Target, client.DeleteOptions{})
	case "get":
		r, err = d.get(c, cl)
	case "history":
		r, err = d.history(c, cl)
	default:
		follow := map[string]func(command, *client.Client) error{
			"subscribe": d.subscribe, "watch": d.watch, "who": d.who, "join": d.join, "work": d.work, "call": d.call, "resume": d.call,
		}[c.Do]
		if err := follow(c, cl); err != nil && !errors.Is(err, client.ErrClosed) {
			d.event(c, "%s", errorText(err))
		}
		return
	}
	d.answer(c, r, err)
}

func (d *goDriver) get(c command, cl *client.Client) (report, error) {
	value, found, err := cl.Get(d.ctx, c.Target)
	if !found {
		return report{Answer: "none"}, err
	}
	return report{Answer: string(value.Body), ID: value.ID}, nil
}

func bodyText(m client.Message) string {
	if m.Binary {
		return "binary " + string(m.Body)
	}
	return string(m.Body)
}

func (d *goDriver) history(c command, cl *client.Client) (report, error) {
	page, err := cl.History(d.ctx, c.Target, client.HistoryOptions{After: c.After, Before: c.Before, Last: c.Last, Latest: c.Latest, Limit: c.Limit})
	r := report{Next: page.Next}
	var bodies []string
	for _, m := range page.Messages {
		bodies, r.ID = append(bodies, bodyText(m)), page.Messages[0].ID
	}
	if r.Answer = fmt.Sprint(bodies); page.More {
		r.Answer += " more"
	}
	if page.Partial {
		r.Answer += " partial"
	}
	if errors.Is(err, client.ErrLost) {
		r.Answer, err = r.Answer+" "+errorText(err), nil
	}
	return r, err
}

func (d *goDriver) subscribe(c command, cl *client.Client) error {
	sub, err := cl.Subscribe(d.ctx, c.Target, client.SubscribeOptions{After: c.After, Last: c.Last, Latest: c.Latest, Echo: c.Echo})
	if err != nil {
		d.answer(c, report{}, err)
		return nil
	}
	d.keep(c, sub)
	d.running.Go(func() {
		partial, err := sub.Partial(d.ctx)
		d.answer(c, report{Answer: map[bool]string{true: "partial"}[partial]}, err)
	})
	for {
		switch m, err := sub.Next(d.ctx); {
		case errors.Is(err, client.ErrLost):
			d.event(c, "%s", errorText(err))
		case err != nil:
			return err
		default:
			d.report(report{N: c.N, Event: bodyText(m), ID: m.ID, Topic: m.Topic, From: m.From})
		}
	}
}

func (d *goDriver) watch(c command, cl *client.Client) error {
	watch, err := cl.Watch(d.ctx, c.Target)
	if err != nil {
		return err
	}
	d.keep(c, watch)
	return reportMaps(d, c, watch.Next, func(topic string, v client.Value) string { return topic + "=" + string(v.Body) })
}

func (d *goDriver) who(c command, cl *client.Client) error {
	roster, err := cl.Who(d.ctx, c.Target)
	if err != nil {
		return err
	}
	d.keep(c, roster)
	return reportMaps(d, c, roster.Next, func(_ string, m client.Member) string { return string(m.Body) })
}

func reportMaps[V any](d *goDriver, c command, next func(context.Context) (map[string]V, []string, error), text func(string, V) string) error {
	for {
		all, _, err := next(d.ctx)
		if err != nil {
			return err
		}
		var entries []string
		for key, v := range all {
			entries = append(entries, text(key, v))
		}
		slices.Sort(entries)
		d.event(c, "%s", entries)
	}
}

func (d *goDriver) join(c command, cl *client.Client) error {
	membership, err := cl.Join(d.ctx, c.Target, []byte(c.Body))
	if err != nil {
		return err
	}
	d.keep(c, membership)
	return membership.Wait(d.ctx)
}

func (d *goDriver) work(c command, cl *client.Client) error {
	worker, err := cl.Work(d.ctx, c.Target, func(ctx context.Context, job *client.Job) ([]byte, error) {
		name, ends := fmt.Sprintf("%s try %d", job.Body, job.Try), make(chan command, 1)
		d.things.Store(goJob{c.N, name}, runningJob{job, ends})
		d.event(c, "%s", name)
		select {
		case <-ctx.Done():
			d.event(c, "aborted %s", name)
			return nil, ctx.Err()
		case end := <-ends:
			if end.Do == "fail" {
				return nil, client.Failure{Reason: end.Body, Final: end.Final, Delay: time.Duration(end.Delay) * time.Millisecond}
			}
			return []byte(end.Body), nil
		}
	}, client.WorkOptions{Concurrency: c.Concurrency})
	if err != nil {
		return err
	}
	d.keep(c, worker)
	return worker.Wait(d.ctx)
}

func (d *goDriver) call(c command, cl *client.Client) (err error) {
	var call *client.Call
	if c.Do == "resume" {
		call, err = cl.Resume(d.ctx, c.Target, c.Key)
	} else {
		call, err = cl.Call(d.ctx, c.Target, []byte(c.Body), client.CallOptions{Key: c.Key, Wait: time.Duration(c.Wait) * time.Millisecond})
	}
	if err != nil {
		return err
	}
	d.keep(c, call)
	for part, err := call.Next(d.ctx); err == nil; part, err = call.Next(d.ctx) {
		d.event(c, "%s try %d", part.Body, part.Try)
	}
	result, err := call.Result(d.ctx)
	if err == nil {
		d.event(c, "done %s%s", result, map[bool]string{true: " partial"}[call.Partial()])
	}
	return err
}
