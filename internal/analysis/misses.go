package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// leastChanged is how many changed prompts are a habit of their sender's.
const leastChanged = 5

// missedFor has the causes that are prompt work which a hit would have saved.
var missedFor = map[cause]record.Fate{prefixChanged: record.Changed, cacheEvicted: record.Evicted, wrongReplica: record.Elsewhere}

// missedShares has each fate's part of the tokens that were computed for a request, which may be nil.
func (g *diagnosis) missedShares(r *store.Row) (shares store.Fates) {
	if r == nil {
		return shares
	}
	if shares = g.Fates(r); !r.HasReuse {
		shares = g.norms[g.Server(r)].guess.fates(g.data, r, g.norms[g.Server(r)])
	}
	computed := max(1, shares.Sum()-shares[record.Cached])
	for fate := range shares {
		shares[fate] /= computed
	}
	return shares
}

// price is what some of a request's uncached tokens take at its server's usual costs, or 0 if those are unknown.
func (d *data) price(r *store.Row, n *norms, tokens float64) float64 {
	if tokens <= 0 {
		return 0
	}
	costs := n.costs()
	return costs.Prompt(tokens, float64(d.Hits(r)))
}

// promptWait is a wait for a prompt, which is nil if it is not in the records.
type promptWait struct {
	culprit *store.Row
	ms      float64
}

// promptsWaitedFor appends a stream's waits. It goes by the ledger, or else by guesswork.
func (g *diagnosis) promptsWaitedFor(waits []promptWait, r *store.Row) []promptWait {
	if !r.Explained() {
		return g.norms[g.Server(r)].guess.waitedFor(waits, r)
	}
	for _, w := range g.Waits(r) {
		waits = append(waits, promptWait{g.Culprit(w), float64(w.Ms)})
	}
	return waits
}

// missWait is a wait for a prompt, and the parts of it that were for each fate's tokens.
type missWait struct {
	promptWait
	parts store.Fates
}

// missesWaitedFor appends a stream's waits. A record names only the five longest, and the rest are taken to be like those.
func (g *diagnosis) missesWaitedFor(misses []missWait, r *store.Row) []missWait {
	scale := 1.0
	if waits := g.Waits(r); len(waits) >= listedWaits {
		var named float64
		for _, w := range waits {
			named += float64(w.Ms)
		}
		scale = max(1, r.Causes.Others.Or(0)/max(1, named))
	}
	for _, w := range g.promptsWaitedFor(make([]promptWait, 0, listedWaits), r) {
		parts := g.missedShares(w.culprit)
		for fate, share := range parts {
			parts[fate] = scale * share * w.ms
		}
		misses = append(misses, missWait{w, parts})
	}
	return misses
}

// takeMisses moves from a stream's wait to its loss the work that hits would have saved, on its prompt and on others'.
func (g *diagnosis) takeMisses(r *store.Row, n *norms, w *wait, l *loss) {
	own, shares, others := w.own, g.missedShares(r), g.missesWaitedFor(make([]missWait, 0, listedWaits), r)
	take := func(fate record.Fate) (taken float64) {
		taken = own * shares[fate]
		w.own -= taken
		for _, other := range others {
			if other.parts[fate] <= 0 {
				continue
			}
			from := &w.shortOthers
			if other.ms >= n.longEnough() || !r.Explained() {
				from = &w.longOthers
			}
			ms := min(other.parts[fate], *from)
			*from, taken = *from-ms, taken+ms
		}
		return taken
	}
	l.ttft[prefixChanged], l.ttft[cacheEvicted], l.ttft[wrongReplica] = take(record.Changed), take(record.Evicted), take(record.Elsewhere)
	if len(n.Intervals) > 0 && n.Dialect.PagedCache {
		l.puzzle(oddMisses, take(record.UnexplainedMiss))
	} else {
		l.puzzle(resentPrompts, take(record.UnexplainedMiss))
	}
}

// addMisses shares a request's loss between its own prompt and those that it waited for.
func (b *blame) addMisses(g *diagnosis, c cause, r *store.Row, ms float64) {
	add := func(missed *store.Row, ms float64) {
		if b.causers.add(g.senders, missed, ms); g.senders.Key(missed) == g.senders.Key(r) {
			b.lostToSelf[g.senders.Key(r)] += ms
		}
	}
	fate := missedFor[c]
	for _, w := range g.missesWaitedFor(nil, r) {
		if waited := min(w.parts[fate], ms); w.parts[fate] > 0 {
			ms -= waited
			add(w.culprit, waited)
			b.addCulprit(w.culprit, waited)
		}
	}
	if g.missedShares(r)[fate] > 0 {
		add(r, ms)
		b.ownMisses.Add(stats.Value(ms))
	}
}

func (d *data) fatesOf(rows store.Rows) (all store.Fates) {
	for _, r := range rows.Each() {
		all.Add(d.Fates(r))
	}
	return all
}

// describeEvictions says how much was computed again, and what that cost.
func (g *diagnosis) describeEvictions(s *statement) {
	t, all := &g.causes[cacheEvicted], g.fatesOf(g.Rows)
	var size stats.Average
	for _, server := range g.SelectedServers() {
		if server.KVTokens > 0 {
			size.Add(stats.Value(server.KVTokens))
		}
	}
	if all[record.Evicted] > 0 {
		s.say("%.0f%% of prompt tokens had been sent before, and had left the prefix cache when they came again. The hit rate is %.0f%%.",
			number{"evicted_percent", 100 * all.Share(record.Evicted)}, number{"hit_percent", 100 * all.Share(record.Cached)})
	}
	s.say("%.0f requests lost %.1f s in all while evicted prompts were computed again.", number{"requests", float64(t.requests)}, number{"lost_s", t.total() / 1e3})
	s.say("The KV cache holds %.0f tokens.", number{"kv_tokens", size.Mean()})
}

// describeWrongReplica says how much was computed a second time on another replica, and what that cost.
func (g *diagnosis) describeWrongReplica(s *statement) {
	t, all := &g.causes[wrongReplica], g.fatesOf(g.Rows)
	if all[record.Elsewhere] > 0 {
		s.say("%.0f%% of prompt tokens were computed on one replica while another had them in its cache. The hit rate is %.0f%%, and with those it would be %.0f%%.",
			number{"elsewhere_percent", 100 * all.Share(record.Elsewhere)}, number{"hit_percent", 100 * all.Share(record.Cached)},
			number{"possible_hit_percent", 100 * (all.Share(record.Cached) + all.Share(record.Elsewhere))})
	}
	s.say("%.0f requests lost %.1f s in all while prompts that another replica had were computed again.", number{"requests", float64(t.requests)}, number{"lost_s", t.total() / 1e3})
}

// describeChange tells of the sender whose changes cost most. Of one that is not selected it tells only the cost.
func (g *diagnosis) describeChange(f *Finding) {
	t, s := &g.causes[prefixChanged], statement{evidence: f.Evidence}
	key := slices.MaxFunc(slices.Sorted(maps.Keys(t.causers)), func(a, b string) int { return cmp.Compare(t.causers[a].Share, t.causers[b].Share) })
	f.mended = func(r *store.Row) bool { return g.senders.Key(r) == key }
	whose := "Prompts"
	if name := store.LabelText(t.causers[key].Labels); name != "" {
		whose = strings.ReplaceAll(name, "%", "%%") + "'s prompts"
	}
	rows := slices.DeleteFunc(slices.Clone(g.Rows), func(r *store.Row) bool { return !f.mended(r) })
	var tokens float64
	if f.ChangedAt, tokens = g.usualChange(rows); f.ChangedAt == nil {
		s.say("%.0f requests lost %.1f s in all, waiting for prompts that a change kept from the prefix cache.", number{"requests", float64(t.requests)}, number{"lost_s", t.total() / 1e3})
		f.Summary = s.text
		return
	}
	before, after := g.splitAtChange(rows)
	was, is := 100*g.fatesOf(before).Share(record.Cached), 100*g.fatesOf(after).Share(record.Cached)
	what := whose + " stop matching " + strings.ReplaceAll(PlaceText(f.ChangedAt), "%", "%%") + ", though about %.0f tokens after that were sent before."
	if len(before) >= 3 && was > is+10 {
		f.Since = new(store.Time(after[0].Start))
		s.say("Since "+timeText(*f.Since, store.Time(rows[len(rows)-1].Start))+", "+strings.ToLower(what[:1])+what[1:], number{"changed_tokens", tokens})
		s.say("Its hit rate fell from %.0f%% to %.0f%%.", number{"hit_percent_before", was}, number{"hit_percent", is})
	} else {
		all := g.fatesOf(rows)
		s.say(strings.ToUpper(what[:1])+what[1:], number{"changed_tokens", tokens})
		s.say("Its hit rate is %.0f%%, and could be %.0f%%.", number{"hit_percent", 100 * all.Share(record.Cached)},
			number{"possible_hit_percent", 100 * (all.Share(record.Cached) + all.Share(record.Changed))})
	}
	s.say("That cost it %.1f s, and others %.1f s.", number{"own_s", t.lostToSelf[key] / 1e3}, number{"others_s", max(0, t.causers[key].Share-t.lostToSelf[key]) / 1e3})
	for _, other := range f.CausedBy[min(1, len(f.CausedBy)):] {
		rows := slices.DeleteFunc(slices.Clone(g.Rows), func(r *store.Row) bool { return !maps.Equal(g.senders.Of(r), other.Labels) })
		if at, _ := g.usualChange(rows); at != nil && other.Share >= 0.1 {
			s.text += fmt.Sprintf(" Those of %s stop matching %s.", cmp.Or(store.LabelText(other.Labels), "others"), PlaceText(at))
		}
	}
	f.Summary, f.Try = s.text, adviceOnChange(f.ChangedAt)
}

// usualChange returns the part in which most tokens were lost to a change, with the median byte and tokens there.
func (d *data) usualChange(rows store.Rows) (usual *record.Change, tokens float64) {
	lost := map[record.Change]float64{}
	partOf := func(r *store.Row) record.Change {
		c := cmp.Or(d.ChangedAt(r), new(record.Change))
		return record.Change{Part: c.Part, Role: c.Role}
	}
	for _, r := range rows.Each() {
		if part := partOf(r); part.Part != "" {
			if lost[part] += d.Changed(r); usual == nil || lost[part] > lost[*usual] {
				usual = &part
			}
		}
	}
	if usual == nil {
		return nil, 0
	}
	there := slices.DeleteFunc(slices.Clone(rows), func(r *store.Row) bool { return partOf(r) != *usual })
	usual.Byte = int(there.Quantile(0.5, func(r *store.Row) stats.Value { return stats.Value(d.ChangedAt(r).Byte) }))
	return usual, there.Quantile(0.5, func(r *store.Row) stats.Value { return stats.Value(d.Changed(r)) })
}

// splitAtChange splits a sender's requests where changed prompts became most common.
func (d *data) splitAtChange(rows store.Rows) (before, after store.Rows) {
	changed := make([]float64, len(rows))
	for i, r := range rows.Each() {
		changed[i] = min(1, d.Changed(r))
	}
	split := steepestRise(changed)
	if split == len(rows) || stats.Mean(changed[:split]) > stats.Mean(changed[split:])/4 {
		split = 0 // they were there all along
	}
	return rows[:split], rows[split:]
}

func timeText(at, latest time.Time) string {
	if at.Truncate(24 * time.Hour).Equal(latest.Truncate(24 * time.Hour)) {
		return at.Format(time.TimeOnly) + " UTC"
	}
	return at.Format(time.DateTime) + " UTC"
}

// PlaceText is as in "about 200 bytes into messages[0] (system)".
func PlaceText(c *record.Change) string {
	part := c.Part
	if c.Role != "" {
		part += " (" + c.Role + ")"
	}
	if c.Byte == 0 {
		return "near the start of " + part
	}
	return fmt.Sprintf("about %d bytes into %s", c.Byte, part)
}

const moveToTheEnd = "Move what changes to the end of the prompt."

func adviceOnChange(c *record.Change) string {
	switch {
	case c.Part == "tools":
		return "Send the same tools in the same order, and put those that vary last."
	case c.Role == "system", c.Role == "developer", c.Part == "system", c.Part == "instructions":
		return moveToTheEnd
	default:
		return "Leave what was sent as it was, and add at the end: keep documents in one order, and trim a history rarely, in large steps."
	}
}

// neededShare is the part of a prompt's work that no hit could have saved. The rest has causes of its own.
func (g *diagnosis) neededShare(r *store.Row) float64 {
	needed, shares := 1.0, g.missedShares(r)
	for _, share := range shares[record.Changed:] {
		needed -= share
	}
	return max(1e-6, needed)
}

func (g *diagnosis) neededTokens(r *store.Row) float64 {
	return min(g.Uncached(r).Or(0)*g.neededShare(r), r.Size().Or(0)-g.Resent(r))
}
