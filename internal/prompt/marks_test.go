package prompt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"ttftproxy/internal/record"
)

func marksOf(t *testing.T, secret string, texts ...string) record.Marks {
	t.Helper()
	var messages []map[string]string
	for _, text := range texts {
		messages = append(messages, map[string]string{"role": "user", "content": text})
	}
	body, _ := json.Marshal(map[string]any{"model": "m", "messages": messages})
	r := NewReader(NewKey(secret), nil)
	_, _ = r.Write(body)
	p, err := r.End()
	if err != nil {
		t.Fatal(err)
	}
	return p.Marks(new(NewCounter()))
}

// sharedBy is the share of the second prompt that the marks show the first to have.
func sharedBy(first, second record.Marks) (share float64) {
	has := map[uint64]bool{}
	for m := range first.Each {
		has[m.Hash] = true
	}
	for m := range second.Each {
		if has[m.Hash] {
			share = m.Share
		}
	}
	return share
}

func TestMarksShowWhatTwoPromptsShare(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	text := func(words int) string {
		var b strings.Builder
		for range words {
			fmt.Fprintf(&b, "w%x ", random.Uint32()%4096+4096)
		}
		return b.String()
	}
	system, document, turns := text(2000), text(20_000), []string{}
	for range 3000 {
		turns = append(turns, text(100))
	}
	for name, c := range map[string]struct {
		first, second []string
		least, most   float64
	}{
		"a system prompt":         {[]string{system, text(6000)}, []string{system, text(6000)}, 0.245, 0.255},
		"a document in a message": {[]string{document + text(200)}, []string{document + text(200)}, 0.98, 0.991},
		"the next turn":           {turns[:8], turns[:10], 0.795, 0.805},
		"a turn of thousands":     {turns[:2998], turns, 0.999, 0.9995},
		"a change at the start":   {[]string{"a" + document}, []string{"b" + document}, 0, 0},
	} {
		second := marksOf(t, "key", c.second...)
		inJSON, _ := json.Marshal(second)
		if got := sharedBy(marksOf(t, "key", c.first...), second); got < c.least || got > c.most || len(inJSON) > 1000 {
			t.Errorf("%s: %.4f is shared, by %d bytes of marks", name, got, len(inJSON))
		}
	}
	one, other := marksOf(t, "key", system), marksOf(t, "another", system)
	if sharedBy(one, other) > 0 || one.Key() == other.Key() || marksOf(t, "", system) != nil || marksOf(t, "key", "Hello") != nil {
		t.Error("marks match across keys, or are made without one, or of a short prompt")
	}
}
