//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

const (
	httpTopics = 100
	posters    = 16
	pageSize   = 100
)

var httpBody = strings.Repeat("x", 128)

// postSingly sends to the topics in turn. They have no subscribers, so the window is as far as a message goes.
func postSingly(*httpConn) (int, httpStep, error) {
	var requests [httpTopics][]byte
	for i := range requests {
		requests[i] = httpRequest(http.MethodPost, fmt.Sprint("/pub/t", i), httpBody)
	}
	return posters, func(c *httpConn, n int) (int64, error) {
		_, err := c.do(requests[n%httpTopics])
		return 1, err
	}, nil
}

// postBatches sends the same as postSingly, with one message for each topic in a request.
func postBatches(*httpConn) (int, httpStep, error) {
	request := batchRequest()
	return posters, func(c *httpConn, _ int) (int64, error) { return doAndCount(c, request, httpTopics) }, nil
}

func batchRequest() []byte {
	var items []string
	for i := range httpTopics {
		items = append(items, fmt.Sprintf(`{"to":"/pub/t%d","body":%q}`, i, httpBody))
	}
	return httpRequest(http.MethodPost, "/multi", "["+strings.Join(items, ",")+"]")
}

// doAndCount wants an answer with so many ids.
func doAndCount(c *httpConn, request []byte, want int) (int64, error) {
	answer, err := c.do(request)
	if got := bytes.Count(answer, []byte(`{"id":`)); err == nil && got != want {
		err = fmt.Errorf("got %d ids, not %d, in %.200q", got, want, answer)
	}
	return int64(want), err
}

// readHistory fills the window, and then reads pages forwards and backwards from all over it.
func readHistory(held int) httpLoad {
	return func(c *httpConn) (int, httpStep, error) {
		var requests [][]byte
		for round, rounds, batch := 0, held/httpTopics, batchRequest(); round < rounds; round++ {
			if _, err := doAndCount(c, batch, httpTopics); err != nil {
				return 0, nil, err
			}
			var results []struct{ ID string }
			if err := json.Unmarshal(c.body.Bytes(), &results); err != nil {
				return 0, nil, err
			}
			if topic := round % httpTopics; round >= pageSize && round < rounds-pageSize {
				for _, query := range []string{"limit=%d&after=%s", "last=%d&before=%s"} {
					requests = append(requests, httpRequest(http.MethodGet, fmt.Sprintf("/sub/t%d?"+query, topic, pageSize, results[topic].ID), ""))
				}
			}
		}
		return 1, func(c *httpConn, n int) (int64, error) {
			const stride = 1009 // a prime, so that no page lies beside the one before
			_, err := doAndCount(c, requests[n*stride%len(requests)], pageSize)
			return 1, err
		}, nil
	}
}
