package store

import (
	"maps"
	"math"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// This file finds what a prompt shares with earlier ones on other replicas, by their records' marks.

// mark is a record.Mark in less room.
type mark struct {
	hash  [6]byte
	share uint16 // in 65,535ths
}

const markBytes = 8

// keptMarks are those of a prompt's tokens that were computed, and the last before them. The rest are of text that its
// replica had, and so came with an earlier prompt.
type keptMarks struct {
	key  uint32
	list []mark
}

func (kept *keptMarks) fill(marks record.Marks, r *Row) {
	kept.key, kept.list = marks.Key(), kept.list[:0]
	for m := range marks.Each {
		if m.Share*r.Size().Or(0) <= r.Cached.Or(0) {
			kept.list = kept.list[:0]
		}
		k := mark{share: uint16(math.Round(m.Share * math.MaxUint16))}
		for i := range k.hash {
			k.hash[i] = byte(m.Hash >> (8 * i))
		}
		if len(kept.list) < record.MostMarks {
			kept.list = append(kept.list, k)
		}
	}
}

// sharing has the marks until the table is finished, and then what they showed.
type sharing struct {
	marks  arena[mark]
	places []*markPlaces // for each block of rows, as far as any has marks
	abroad []abroad      // by the rows' numbers, or nil
}

type markPlaces struct {
	first [rowsPerBlock]uint32
	count [rowsPerBlock]uint8
}

// abroad is the longest start that a prompt shares with an earlier one on another replica.
type abroad struct {
	with      uint32      // that one's number
	shared    stats.Value // tokens, with its reply
	elsewhere stats.Value // those that this replica computed, while that one had them
}

func (s *sharing) add(r *Row, server *Server, kept keptMarks) {
	if len(kept.list) == 0 {
		return
	}
	for len(s.places) <= int(r.number/rowsPerBlock) {
		s.places = append(s.places, new(markPlaces))
	}
	block, i := s.places[r.number/rowsPerBlock], r.number%rowsPerBlock
	block.first[i], block.count[i] = s.marks.add(kept.list), uint8(len(kept.list))
	if server.markKeys == nil {
		server.markKeys = map[uint32]bool{}
	}
	server.markKeys[kept.key] = true
}

func (s *sharing) marksOf(r *Row) []mark {
	if int(r.number/rowsPerBlock) >= len(s.places) {
		return nil
	}
	block, i := s.places[r.number/rowsPerBlock], r.number%rowsPerBlock
	return s.marks.from(block.first[i])[:block.count[i]]
}

// Replicas returns the servers that are engines, and have computed prompts.
func (t *Table) Replicas() (replicas []*Server) {
	for _, s := range t.Servers {
		if s.computes && !s.IsFront() {
			replicas = append(replicas, s)
		}
	}
	return replicas
}

// SharesKey reports whether the replicas' prompts can be compared: one key made marks on each that had a long prompt.
func (t *Table) SharesKey() bool {
	counts, marking := map[uint32]int{}, 0
	for _, s := range t.Replicas() {
		for key := range s.markKeys {
			counts[key]++
		}
		if s.markKeys != nil || s.hadLongPrompt {
			marking++
		}
	}
	for _, count := range counts {
		if count == marking {
			return true
		}
	}
	return marking == 0
}

// holder is the latest request on some replica whose prompt had a mark.
type holder struct {
	row *Row
	// filled is how many tokens had come into that replica's cache with it.
	filled float64
	last   bool // the mark is its prompt's end
}

// rememberedMarks bounds those that are looked among. It is many times what fifty replicas' caches hold.
const rememberedMarks = 1 << 18

// findShared goes through the prompts in order of time, and looks each up among the marks of those before it.
func (t *Table) findShared() {
	const longPrompt = 256
	defer func() { t.sharing.marks, t.sharing.places = nil, nil }()
	for _, r := range t.Worked.Each() {
		if server := t.Server(r); r.Asks&record.AsksKV == 0 && (r.OK || r.HadChunk) {
			server.computes, server.hadLongPrompt = true, server.hadLongPrompt || (r.HasReuse && r.Size() >= longPrompt)
		}
	}
	if len(t.sharing.places) == 0 || len(t.Replicas()) < 2 {
		return
	}
	t.sharing.abroad = make([]abroad, t.count)
	// Each mark has its latest holder, and the latest on another replica than that one's.
	var older, newer map[[6]byte][2]holder
	holders := func(m mark) [2]holder {
		if found, known := newer[m.hash]; known {
			return found
		}
		return older[m.hash]
	}
	filled, starts := map[*Server]float64{}, sharedStarts{}
	for _, r := range t.Worked.Each() {
		server, marks := t.Server(r), t.sharing.marksOf(r)
		filled[server] += t.Uncached(r).Or(0) + r.Output.Or(0)
		if newer == nil || len(newer) > rememberedMarks {
			older, newer = newer, map[[6]byte][2]holder{}
		}
		deepest, inPart := mark{}, false
		for i, m := range marks {
			both := holders(m)
			if both[0].row != nil && t.Server(both[0].row) != server {
				both[1] = both[0]
			}
			if other := both[1]; other.row != nil {
				if t.noteShared(r, m, other, filled[t.Server(other.row)]) {
					deepest, inPart = m, !other.last
				}
			}
			newer[m.hash] = [2]holder{{r, filled[server], i == len(marks)-1}, both[1]}
		}
		if inPart && len(starts) < manyStarts {
			starts[deepest.hash] = append(starts[deepest.hash], r)
		}
	}
	if len(starts) < manyStarts {
		for _, r := range slices.Concat(slices.Collect(maps.Values(starts))...) {
			t.sharing.abroad[r.number].elsewhere = 0
		}
	}
}

// sharedStarts has the prompts that missed a part of another replica's prompt, and not all of it, by the mark at that part's end.
// If there are few such starts they are system prompts, which each replica has to compute once, however requests are routed.
type sharedStarts map[[6]byte]Rows

const manyStarts = 16

// noteShared is called for ever later marks of a prompt. filled is the other replica's by now. It reports whether the tokens were elsewhere.
func (t *Table) noteShared(r *Row, m mark, other holder, filled float64) bool {
	a, there := &t.sharing.abroad[r.number], t.Server(other.row)
	tokens := min(r.Size()*stats.Value(m.share)/math.MaxUint16, r.Size()-1)
	if !(tokens > 0) {
		return false
	}
	if a.with, a.shared = other.row.number, tokens; other.last {
		a.shared = min(tokens+stats.Value(other.row.Output.Or(0)), r.Size()-1)
	}
	computedBy := other.row.End()
	if other.row.TTFT.Known() {
		computedBy = other.row.Chunk()
	}
	stillThere := there.KVTokens == 0 || filled-other.filled+other.row.Size().Or(0) < float64(there.KVTokens)
	if !r.HasReuse || !other.row.HasReuse || computedBy > r.Headers() || !stillThere || there.restartedBetween(computedBy, r.Headers()) {
		return false
	}
	// Both figures are estimates, and the cache holds only whole blocks.
	const leastTokens, leastShare = 128, 0.05
	more := tokens - r.Cached - t.reuseOf(r).unexplained
	if more < max(leastTokens, leastShare*tokens) {
		return false
	}
	a.elsewhere = stats.Value(math.Round(float64(more)))
	return true
}

func (t *Table) abroadOf(r *Row) abroad {
	if t.sharing.abroad == nil {
		return abroad{}
	}
	return t.sharing.abroad[r.number]
}

// CachedOn returns the request on another replica that had left there some of what a prompt computed, or nil.
func (t *Table) CachedOn(r *Row) *Row {
	if a := t.abroadOf(t.computing(r)); a.elsewhere > 0 {
		return t.row(a.with)
	}
	return nil
}

// takeElsewhere moves tokens to that fate, from those that follow a prompt's hits.
func (f *Fates) takeElsewhere(tokens float64) {
	for _, from := range []record.Fate{record.Evicted, record.Changed, record.New} {
		taken := min(tokens-f[record.Elsewhere], f[from])
		f[from], f[record.Elsewhere] = f[from]-taken, f[record.Elsewhere]+taken
	}
}
