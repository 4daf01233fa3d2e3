package stores

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/goccy/go-json"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/test/tape"
)

// Fleet is simulated replicas. In each round every one repeats the records of some tape, with ids and prompts of its own.
type Fleet struct {
	Replicas int
	Start    time.Time
	Round    time.Duration // longer than a tape
	// One replica has the incident tape in one round.
	OddReplica, OddRound int
}

// Recordings are the lines of the tapes.
type Recordings struct {
	usual    [][]any
	incident []any
}

// Record plays the tapes: chats, and agents with long prompts.
func Record() (r Recordings, err error) {
	for _, name := range []string{"chat", "cached-agents", "night-1", "large-cache", "incident"} {
		recording, err := tape.Named(name)
		if err != nil {
			return r, err
		}
		result, err := recording.Play(tape.Options{})
		if err != nil {
			return r, err
		}
		var lines []any
		_, err = store.ReadLines(name, bytes.NewReader(result.File), func(line any, _ []byte) error {
			lines = append(lines, moved(line, time.Unix(0, 0).Sub(recording.Start), "", nil))
			return nil
		})
		if err != nil {
			return r, err
		}
		r.usual = append(r.usual, lines)
	}
	last := len(r.usual) - 1
	return Recordings{r.usual[:last], r.usual[last]}, nil
}

// MeanRequests is how many a replica has in a round.
func (r Recordings) MeanRequests() (mean float64) {
	for _, line := range slices.Concat(r.usual...) {
		if _, is := line.(*record.Request); is {
			mean += 1 / float64(len(r.usual))
		}
	}
	return mean
}

// IDEnd ends each id, so that a copy of the lines can be given others.
const IDEnd = "c0ffee00"

// Replica names one.
func Replica(number int) string { return fmt.Sprintf("vllm-%d:8080", number) }

// Write writes one round of all the replicas, and returns how many requests it had.
func (f Fleet) Write(out io.Writer, from Recordings, round int) (requests int, _ error) {
	encoder := json.NewEncoder(out)
	for replica := range f.Replicas {
		lines := from.usual[(replica+round)%len(from.usual)]
		if replica == f.OddReplica && round == f.OddRound {
			lines = from.incident
		}
		start := f.Start.Add(time.Duration(round)*f.Round + time.Duration(replica)*f.Round/time.Duration(f.Replicas))
		own := &renaming{rand.New(rand.NewPCG(uint64(round), uint64(replica))), map[string]string{}, map[uint64]uint64{}}
		for _, line := range lines {
			if err := encoder.Encode(moved(line, start.Sub(time.Unix(0, 0)), Replica(replica), own)); err != nil {
				return requests, err
			}
			if _, is := line.(*record.Request); is {
				requests++
			}
		}
	}
	return requests, nil
}

// moved returns a copy of a line at a later time, on another replica. The renaming may be nil.
func moved(line any, by time.Duration, instance string, own *renaming) any {
	switch l := line.(type) {
	case *record.Request:
		r := *l
		if r.Time, r.Instance = l.Time.Add(by), instance; own != nil {
			own.request(&r)
		}
		return &r
	case *record.Engine:
		r := *l
		r.Time, r.Instance, r.Started = l.Time.Add(by), instance, nil
		return &r
	case *record.Ledger:
		r := *l
		r.Time, r.Instance, r.Prompts = l.Time.Add(by), instance, slices.Clone(l.Prompts)
		for i := 0; i < len(r.Prompts) && own != nil; i++ {
			r.Prompts[i].ID = own.id(r.Prompts[i].ID)
		}
		return &r
	default:
		return line
	}
}

// renaming replaces ids and hashes by random ones, which compress as badly as real ones do.
type renaming struct {
	random *rand.Rand
	ids    map[string]string
	hashes map[uint64]uint64
}

func (n *renaming) id(old string) string {
	if old != "" && n.ids[old] == "" {
		n.ids[old] = fmt.Sprintf("%016x%08x%s", n.random.Uint64(), n.random.Uint32(), IDEnd)
	}
	return n.ids[old]
}

func (n *renaming) waits(old []record.Wait) []record.Wait {
	waits := slices.Clone(old)
	for i := range waits {
		waits[i].ID = n.id(waits[i].ID)
	}
	return waits
}

func (n *renaming) request(r *record.Request) {
	r.ID, r.RequestID, r.ResponseID, r.WaitedFor = n.id(r.ID), n.id("request "+r.ID), "chatcmpl-"+n.id("reply "+r.ID), n.waits(r.WaitedFor)
	if r.Stall != nil {
		r.Stall = new(*r.Stall)
		r.Stall.WaitedFor = n.waits(r.Stall.WaitedFor)
	}
	if r.Reuse != nil && r.Reuse.Repeats != nil {
		r.Reuse = new(*r.Reuse)
		r.Reuse.Repeats = &record.Repeat{ID: n.id(r.Reuse.Repeats.ID), Tokens: r.Reuse.Repeats.Tokens}
	}
	if marks := slices.Collect(r.Marks.Each); marks != nil {
		for i, m := range marks {
			if n.hashes[m.Hash] == 0 {
				n.hashes[m.Hash] = n.random.Uint64() >> 16
			}
			marks[i].Hash = n.hashes[m.Hash]
		}
		r.Marks = record.NewMarks(1, marks)
	}
}
