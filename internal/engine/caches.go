package engine

import (
	"reflect"
	"runtime"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
)

// loosenCachesWhileRunning does so after each collection, and so seldom in an idle server.
func loosenCachesWhileRunning(s *server.Server) {
	runtime.AddCleanup(new([32]byte), func(s *server.Server) {
		if s.Running() {
			go loosenCaches(s) // which may wait for a sync
			loosenCachesWhileRunning(s)
		}
	}, s)
}

// loosenCaches lets the collector have the server's copies of the blocks that it has finished writing.
//
// The server means to hold them weakly, but in 2.15 one that syncs each write pins them for ten
// seconds, which under a flood is gigabytes. No setting shortens that, so this does to each
// such block what the server does after a flush in the background. It panics if the fields change,
// which the tests then show.
func loosenCaches(s *server.Server) {
	var jetStream reflect.Value
	var streams []reflect.Value
	within(reflect.ValueOf(s.GlobalAccount()), func(account private) { jetStream = account.get("js") })
	within(jetStream, func(js private) {
		for _, stream := range js.get("streams").Seq2() {
			streams = append(streams, stream)
		}
	})
	for _, stream := range streams {
		var store reflect.Value
		within(stream, func(s private) { store = s.get("store").Elem() })
		if store.IsValid() && store.Type().Elem().Name() == "memStore" {
			continue
		}
		within(store, func(files private) {
			blocks := files.get("blks")
			for i := range blocks.Len() - 1 {
				within(blocks.Index(i), func(block private) {
					block.address("cache").Elem().SetZero()
					block.address("ecache").Interface().(interface{ Weaken() }).Weaken()
				})
			}
		})
	}
}

// private is a struct of another package.
type private struct{ reflect.Value }

// within calls use with the lock mu held of the struct that pointer points to, if there is one.
func within(pointer reflect.Value, use func(private)) {
	if !pointer.IsValid() || pointer.IsNil() {
		return
	}
	p := private{pointer.Elem()}
	mu := p.address("mu").Interface().(sync.Locker)
	mu.Lock()
	defer mu.Unlock()
	use(p)
}

func (p private) address(name string) reflect.Value {
	field := p.FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer())
}

// get returns a copy of a field.
func (p private) get(name string) reflect.Value {
	field := p.address(name).Elem()
	copied := reflect.New(field.Type()).Elem()
	copied.Set(field)
	return copied
}
