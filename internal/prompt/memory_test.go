package prompt

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// conversation sends prompts to a Memory.
type conversation struct {
	*testing.T
	Memory
	seed uint64
	sent int
}

func (c *conversation) text(bytes int) string {
	c.seed++
	return drawn(c, "../../LICENSE", c.seed, bytes)
}

// send returns the bytes that matched, and the change.
func (c *conversation) send(body object) (int, *Change) {
	p := read(c.T, body)
	found := c.Find(p)
	change := c.Change(p, found)
	c.sent++
	c.Add(p, found, fmt.Sprint(c.sent))
	return Length(p.Pieces[:found.Pieces]), change
}

func (c *conversation) fit(bytes int) {
	for c.Bytes() > bytes {
		c.ForgetOldest()
	}
}

func (c *conversation) wantChange(body object, part string, at, repeated int, like string) {
	c.Helper()
	_, change := c.send(body)
	if change == nil || change.Part != part || change.Byte > at+100 || change.Byte < at-longestPiece || change.Like != like ||
		change.length > repeated+longestPiece || change.length < repeated*2/3 {
		c.Errorf("%+v; want %s at %d, with %d bytes of %s", change, part, at, repeated, like)
	}
}

func TestATimestampIsFoundWhereItIs(t *testing.T) {
	for _, at := range []int{0, 200, 4000} {
		c := &conversation{T: t}
		system := c.text(9000)
		stamped := func(second int) object {
			return chat(message("system", fmt.Sprint(system[:at], "11:51:0", second, system[at:])), message("user", c.text(300)))
		}
		c.send(stamped(1))
		c.wantChange(stamped(2), "messages[0]", at, len(system)-at, "1")
	}
}

func TestAChangeIsPlacedAgainstTheSameConversation(t *testing.T) {
	c := &conversation{T: t}
	system, history := c.text(3000), message("user", c.text(8000))
	c.send(chat(message("system", "Monday. "+system), history))
	c.send(chat(message("system", "Tuesday. "+system), message("user", c.text(500))))
	c.wantChange(chat(message("system", "Tuesday. "+system), history), "messages[0]", 0, 8000, "1")
}

func TestReorderedToolsAndDocumentsAndATrimmedHistoryAreFound(t *testing.T) {
	c := &conversation{T: t}
	var tools, turns []object
	var documents []string
	for i := range 8 {
		tools = append(tools, object{"type": "function", "function": object{"name": fmt.Sprint("f", i), "description": c.text(930)}})
		turns, documents = append(turns, message("user", c.text(700)), message("assistant", c.text(300))), append(documents, c.text(3000))
	}
	withTools := func() object { return object{"tools": tools, "messages": []object{message("user", c.text(100))}} }
	c.send(withTools())
	tools[5], tools[7] = tools[7], tools[5]
	c.wantChange(withTools(), "tools", 5000, 3000, "1")

	c.send(chat(message("user", strings.Join(documents, "\n"))))
	slices.Reverse(documents[2:])
	c.wantChange(chat(message("user", strings.Join(documents, "\n"))), "messages[0]", 6000, 18000, "3")

	system := message("system", c.text(2000))
	for end := 1; end < 14; end += 2 {
		c.send(chat(append([]object{system}, turns[:end]...)...))
	}
	c.wantChange(chat(append([]object{system}, turns[4:15]...)...), "messages[1]", 0, 4700, fmt.Sprint(c.sent))
}

func TestUniquePromptsAndGrowingConversationsAreNoChange(t *testing.T) {
	c := &conversation{T: t}
	system, ending, file := message("system", c.text(2000)), c.text(1500), c.text(6000)
	random, histories := rand.New(rand.NewPCG(1, 1)), make([][]object, 5)
	for range 60 {
		if _, change := c.send(chat(system, message("user", c.text(4000)+ending))); change != nil {
			t.Fatalf("a new text with a common ending: %+v", change)
		}
		h := &histories[random.IntN(len(histories))]
		before := Length(read(t, chat(*h...)).Pieces)
		if *h == nil {
			*h = []object{system, message("user", c.text(200))}
		} else {
			*h = append(*h, message("assistant", "I will read the file."), message("tool", file))
		}
		if matched, change := c.send(chat(*h...)); change != nil || matched < before {
			t.Fatalf("a conversation of %d bytes matched %d: %+v", before, matched, change)
		}
	}
}

func TestAnotherSaltOrAdapterSharesNothing(t *testing.T) {
	c := &conversation{T: t}
	body := chat(message("user", c.text(5000)))
	c.send(body)
	for _, key := range []string{"cache_salt", "model"} {
		body[key] = "other"
		if matched, change := c.send(body); matched != 0 || change != nil {
			t.Errorf("%s: %d bytes, %+v", key, matched, change)
		}
	}
}

func TestTheMemoryForgetsWhatWasUsedLongestAgo(t *testing.T) {
	c := &conversation{T: t}
	system, first := message("system", c.text(3000)), message("user", c.text(3000))
	c.send(chat(system, message("user", c.text(100))))
	c.send(chat(system, first))
	for range 100 {
		c.send(chat(system, message("user", c.text(3000))))
		c.fit(20_000)
	}
	if matched, _ := c.send(chat(system, first)); matched < 3000 || matched > 3100 {
		t.Errorf("%d bytes matched", matched)
	}
	if c.fit(0); len(c.branches)+len(c.anywhere)+c.Bytes() != 0 {
		t.Errorf("%d branches, %d pieces and %d bytes are left", len(c.branches), len(c.anywhere), c.Bytes())
	}
}

func TestTextThatRepeatsThoughNobodyChangedItIsNoChange(t *testing.T) {
	c := &conversation{T: t}
	system, book, file := message("system", c.text(1000)), c.text(30_000), c.text(5000)
	call := object{"role": "assistant", "tool_calls": []object{{"function": object{"name": "read", "arguments": `{"path":"docs/guides/a-long-name.md"}`}}}}
	for i := range 8 {
		question, answer, next := message("user", c.text(900)), c.text(3000), message("user", c.text(100))
		c.send(chat(system, question, object{"role": "assistant", "reasoning_content": c.text(900), "content": answer}, next))
		for what, body := range map[string]object{
			"chunks that overlap":      chat(system, message("user", book[i*2400:][:3600])),
			"tasks that read one file": chat(system, message("user", c.text(150)), call, message("tool", file)),
			"reasoning that is gone":   chat(system, question, message("assistant", answer), next),
		} {
			if _, change := c.send(body); change != nil {
				t.Errorf("%s: %+v", what, change)
			}
		}
	}
}

func TestAChangeIsFoundBeforeMuchNewTextAndAtTheEndOfATask(t *testing.T) {
	c := &conversation{T: t}
	system, task, answer := c.text(3000), c.text(600), message("assistant", c.text(4000))
	c.send(chat(message("system", "Monday. "+system), message("user", c.text(20_000))))
	c.wantChange(chat(message("system", "Tuesday. "+system), message("user", c.text(20_000))), "messages[0]", 0, 3000, "1")
	c.send(chat(message("user", task+" It is Monday."), answer))
	c.wantChange(chat(message("user", task+" It is Tuesday."), answer), "messages[0]", 600, 4000, "3")
}

func TestATruncatedPromptIsNotShownByItsBody(t *testing.T) {
	for limit, partial := range map[any]bool{nil: false, 200: true} {
		if p := read(t, object{"prompt": "a text", "truncate_prompt_tokens": limit}); p.Size.Partial() != partial {
			t.Errorf("with %v: %+v", limit, p)
		}
	}
}
