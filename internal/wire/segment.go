package wire

import (
	"errors"
	"fmt"
	"strings"
)

// Limits of named logs.
const (
	MaxNamedLogs = 8
	// MaxOpenLogs leaves room for those of other nodes, while the list is being changed.
	MaxOpenLogs = 4 * MaxNamedLogs
	maxLogName  = 128
)

// Segment is the first segment of a topic, which decides its log. For the parts of a call it is that of the queue.
func Segment(topic string) string {
	if rest, isParts := strings.CutPrefix(topic, partsPrefix); isParts {
		_, segment, _ := strings.Cut(rest, " ")
		return segment
	}
	segment, _, _ := strings.Cut(topic, "/")
	return segment
}

// CheckLogName refuses what cannot be the name of a log.
func CheckLogName(name string) error {
	switch {
	case name == "":
		return errors.New("a log needs a name, which is the first segment of its topics")
	case strings.Contains(name, "/"):
		return fmt.Errorf("the name %q has a slash; a log is named by the first segment of its topics alone", name)
	case len(name) > maxLogName:
		return fmt.Errorf("the name of a log has at most %d bytes, not %d", maxLogName, len(name))
	case Pub.CheckTopic(name) != nil:
		return fmt.Errorf("no topic can begin with %q", name)
	}
	return nil
}
