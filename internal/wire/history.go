package wire

// history has the parameters that only a plain GET of past messages knows. A subscription ignores them.
var history = &Route{Parameters: []string{"limit", "before"}}

// IsHistory reports whether a plain GET asks for past messages.
func (r *Request) IsHistory() bool { return r.Route.Logged && r.Backlog != 0 }

// ParseHistory adds to the query of a subscription what such a GET has besides.
func (q *Query) ParseHistory(raw string) error {
	own, _, err := parseQuery(raw, scope{route: history})
	switch q.Limit, q.Before = own.Limit, own.Before; {
	case err != nil:
		return err
	case q.Before != "" && q.Backlog != Last:
		return Errorf(BadRequest, "before needs last, which says how many messages to go back")
	case q.Last > maxPageLimit:
		return Errorf(BadRequest, "last can be at most %d in a GET, not %d: page back with before", maxPageLimit, q.Last)
	}
	return nil
}
