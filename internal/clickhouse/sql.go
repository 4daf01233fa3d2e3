package clickhouse

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// literal is the only way by which text gets into a query. It writes every byte but a letter or a digit in hexadecimal,
// so none can end the string, or be taken for a placeholder. ClickHouse 18 has no parameters to bind.
func literal(text string) string {
	out := []byte{'\''}
	for _, c := range []byte(text) {
		if ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || ('0' <= c && c <= '9') {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, `\x%02X`, c)
		}
	}
	return string(append(out, '\''))
}

// in is the condition that a column has one of some values, of which there must be at least one.
func in[T string | uint32 | uint64](column string, values iter.Seq[T]) string {
	var list []string
	for value := range values {
		if text, isText := any(value).(string); isText {
			list = append(list, literal(text))
		} else {
			list = append(list, fmt.Sprint(value))
		}
	}
	slices.Sort(list)
	return fmt.Sprintf("%s IN (%s)", column, strings.Join(slices.Compact(list), ", "))
}

// and leaves out the conditions that are empty, as or does.
func and(conditions ...string) string { return joined(" AND ", conditions) }

func or(conditions ...string) string { return joined(" OR ", conditions) }

func joined(operator string, conditions []string) string {
	conditions = slices.DeleteFunc(slices.Clone(conditions), func(c string) bool { return c == "" })
	if len(conditions) < 2 {
		return strings.Join(conditions, "")
	}
	return "(" + strings.Join(conditions, operator) + ")"
}

const isRequest, isEngine = "kind = '" + record.RequestKind + "'", "kind = '" + record.EngineKind + "'"

// span is the times from one up to another.
type span struct{ from, to int64 }

// always has every time that can be stored.
var always = span{0, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()}

func windowOf(q store.Query) span {
	window := always
	if !q.Since.IsZero() {
		window.from = q.Since.UnixMicro()
	}
	if !q.Until.IsZero() {
		window.to = q.Until.UnixMicro()
	}
	return window.within(always)
}

func (s span) within(bounds span) span {
	return span{min(max(s.from, bounds.from), bounds.to), max(min(s.to, bounds.to), bounds.from)}
}

func (s span) widened(by time.Duration) span {
	return span{s.from - by.Microseconds(), s.to + by.Microseconds()}.within(always)
}

func (s span) length() time.Duration { return time.Duration(s.to-s.from) * time.Microsecond }

func (s span) String() string {
	text := func(micros int64) string { return time.UnixMicro(micros).UTC().Format(time.RFC3339) }
	return text(s.from) + " to " + text(s.to)
}

// ofLines is the condition that a line is in the span. Its slots let the index skip the rest.
func (s span) ofLines() string {
	return fmt.Sprintf("(slot >= %d AND slot <= %d AND time >= %d AND time < %d)", s.from/slotMicros, s.to/slotMicros, s.from, s.to)
}

func (s span) ofSeries() string {
	return fmt.Sprintf("(day >= %d AND day <= %d)", s.from/dayMicros, s.to/dayMicros)
}

// hasValue is the condition that a line or a series has a value under a name, as store.Query means it.
func hasValue(name, value string) string {
	switch name {
	case store.ByModel:
		return fmt.Sprintf("(model = %s OR (model = '' AND outcome != '%s'))", literal(value), record.OK)
	case store.ByEndpoint, store.ByInstance:
		return name + " = " + literal(value)
	default:
		return fmt.Sprintf("label_values[indexOf(label_names, %s)] = %s", literal(name), literal(value))
	}
}

func hasOutcome(outcome string) string {
	switch outcome {
	case "":
		return ""
	case store.Failed:
		return fmt.Sprintf("outcome NOT IN ('%s', '%s', '%s')", record.OK, record.ClientGone, record.Unread)
	default:
		return "outcome = " + literal(outcome)
	}
}

// ofInstance is empty unless the query is about one.
func ofInstance(q store.Query) string {
	if instance := q.Where[store.ByInstance]; instance != "" {
		return hasValue(store.ByInstance, instance)
	}
	return ""
}

// hasID is the condition that store.HasID may take a request.
func hasID(id string) string {
	const timingID = 32 // digits
	id = store.PlainID(id)
	condition := fmt.Sprintf("has(ids, toUInt64(%d))", hash(id))
	if prefix := strings.TrimRight(id, "…."); len(prefix) >= store.LeastPrefix && (len(prefix) < timingID || prefix != id) {
		return or(condition, fmt.Sprintf("substring(id, 1, %d) = %s", len(prefix), literal(prefix)))
	}
	return condition
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
