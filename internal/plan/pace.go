package plan

import (
	"fmt"
	"slices"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// pace is how requests are sent: at load times their recorded rate or, if there are clients, by those. Each client
// waits for its reply, and then pauses for some milliseconds.
type pace struct {
	load    float64
	clients int
	pause   float64
}

func (p pace) String() string {
	if p.clients > 0 {
		return "with " + ClientsText(p.clients)
	}
	return fmt.Sprintf("at load %g", p.load)
}

// ClientsText is as in "1 client" or "3 clients".
func ClientsText(count int) string {
	if count == 1 {
		return "1 client"
	}
	return fmt.Sprint(count, " clients")
}

// recordedPace takes requests for those of some clients if they began together, and nine in ten of the rest followed on an end.
// An even rate can pass the second test by chance, but not the first.
func recordedPace(rows store.Rows) pace {
	const soon = 50 // ms
	byRate, clients := pace{load: 1}, 0
	for clients < len(rows) && rows[clients].Start < rows[0].Start+rows[0].Duration.Or(0)/4 {
		clients++
	}
	if clients == 0 || len(rows) < 2*clients {
		return byRate
	}
	ends := make([]float64, len(rows))
	for i, r := range rows.Each() {
		ends[i] = r.End()
	}
	slices.Sort(ends)
	pauses := ends[:len(rows)-clients]
	for i := range pauses {
		pauses[i] = rows[i+clients].Start - ends[i]
	}
	if slices.Sort(pauses); stats.Quantile(pauses, 0.05) < -1 || stats.Quantile(pauses, 0.9) > soon {
		return byRate
	}
	return pace{load: 1, clients: clients, pause: max(0, stats.Quantile(pauses, 0.5))}
}
