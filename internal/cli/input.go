package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hermod-broker/hermod/client"
)

var errTwoBodies = usageError{errors.New("the body is one argument: put a body with spaces in quotes")}

// oneBody returns the argument or, without one, all of the input.
func oneBody(arguments []string, input io.Reader, limit int) ([]byte, error) {
	if len(arguments) > 0 {
		return []byte(arguments[0]), nil
	}
	body, err := io.ReadAll(io.LimitReader(input, int64(limit)+1))
	if err == nil && len(body) > limit {
		err = overLimit("standard input", limit)
	}
	return body, err
}

func eachLine(input io.Reader, limit int, send func([]byte) error) error {
	lines := bufio.NewScanner(asUTF8(input))
	lines.Buffer(make([]byte, 64<<10), limit+len("\r\n"))
	lines.Split(new(lineSplitter).split)
	for lines.Scan() && lines.Err() == nil { // a failed read leaves half a line
		if len(lines.Bytes()) > limit {
			return overLimit("the line", limit)
		}
		if err := send(lines.Bytes()); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return overLimit("the line", limit)
	}
	return lines.Err()
}

// asUTF8 decodes input that starts with a byte order mark, and passes any other on as it is.
func asUTF8(input io.Reader) io.Reader {
	buffered := bufio.NewReader(input)
	// The decoder waits for three bytes, which would hold back a first line like "1".
	if first, _ := buffered.Peek(1); len(first) == 1 && first[0] < utf8.RuneSelf {
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// lineSplitter ends lines at LF, CR LF or CR. Once it has seen an LF, a lone CR is part
// of its line, as in a log that has a progress bar.
type lineSplitter struct {
	sawLF   bool
	afterCR bool // the last line ended at a CR, without waiting to see whether an LF follows
}

func (s *lineSplitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if s.afterCR && len(data) > 0 {
		if s.afterCR = false; data[0] == '\n' {
			s.sawLF = true
			advance, line, err = bufio.ScanLines(data[1:], atEOF)
			return 1 + advance, line, err
		}
	}
	if !s.sawLF {
		if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
			s.sawLF, s.afterCR = data[end] == '\n', data[end] == '\r'
			return end + 1, data[:end], nil
		}
	}
	return bufio.ScanLines(data, atEOF)
}

func overLimit(what string, limit int) error {
	return fmt.Errorf("%w: %s is over the broker's limit of %d bytes (its --max-message)", client.ErrTooLarge, what, limit)
}

// unlessEnded leaves a read of standard input behind, since nothing can end it.
func unlessEnded(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var body []byte
	result := make(chan error, 1)
	go func() {
		var err error
		body, err = read()
		result <- err
	}()
	select {
	case err := <-result:
		return body, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
