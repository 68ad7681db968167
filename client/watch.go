package client

import (
	"context"

	"github.com/hermod-broker/hermod/internal/wire"
)

// Watch is the values of a topic and of all topics below it, kept current across
// reconnects. It is safe for concurrent use: each change goes to one caller of Next.
type Watch struct{ inner *mapView[Value] }

// Watch returns once it has all values of a topic's tree; ctx bounds only that wait. The
// topic is as for [Client.Set]. Watches of one topic share a subscription to its /get
// endpoint, so a [Client.Subscribe] to that and a watch are an [ErrConflict] to each other.
func (c *Client) Watch(ctx context.Context, topic string) (*Watch, error) {
	inner, err := openMap(ctx, c, wire.Get.Path(topic), valueOf, func(v Value) string { return v.ID })
	if err != nil {
		return nil, err
	}
	return &Watch{inner}, nil
}

// Next returns all values by topic, in a new map: at once the first time, and then whenever
// they differ from the last. changed lists in order the topics that were set or deleted
// in between. A slow caller skips the values that were replaced, and none sees a map that is half loaded.
//
// Next can be called again after the end of ctx. Any other error has ended the watch.
func (w *Watch) Next(ctx context.Context) (values map[string]Value, changed []string, err error) {
	return w.inner.next(ctx)
}

// Close ends the watch. The error is always nil.
func (w *Watch) Close() error {
	w.inner.close()
	return nil
}
