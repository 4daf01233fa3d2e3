package report

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"ttftproxy/internal/analysis"
)

// writeReplicas prints a fleet's replicas side by side, and why any is odd.
func (r Report) writeReplicas(out io.Writer) {
	t := table{{"Replicas", "requests", "TTFT median", "TTFT p99", "TPOT median", "failed", "cached", "queue", "last heard"}}
	for _, replica := range r.Replicas {
		cells := groupCells(analysis.Group{Value: replica.Instance, Summary: replica.Summary})[:5]
		cached := "–"
		if replica.CachedShare != nil {
			cached = fmt.Sprintf("%.0f%%", 100**replica.CachedShare)
		}
		layout := time.TimeOnly
		if r.To.Sub(r.From) > 24*time.Hour {
			layout = time.DateTime
		}
		cells = append(cells, strconv.Itoa(replica.Failed), cached, show("%.1f", replica.Queue), replica.LastHeard.Format(layout))
		if replica.Odd != nil {
			cells = append(cells, "odd")
		}
		t = append(t, cells)
	}
	writeTables(out, t)
	for _, replica := range r.Replicas {
		if replica.Odd != nil {
			wrap(out, "Odd: ", "  ", printable(replica.Instance+". "+replica.Odd.Why))
		}
	}
}

// withoutWorst keeps an incident that was on several replicas from being titled by one.
func withoutWorst(in analysis.Incident) analysis.Incident {
	if len(in.Instances) > 1 {
		in.Instance = ""
	}
	return in
}

// reachText says on how many replicas an incident was. It ends in a space, or is empty.
func reachText(in analysis.Incident) string {
	const mostNamed = 5
	switch {
	case in.Reach == "":
		return ""
	case in.Reach == "one" && in.Serving == 1:
		return "No other replica had enough streams to show it. "
	case in.Reach == "one":
		return fmt.Sprintf("It was on one of %d replicas. ", in.Serving)
	case in.Reach == "all" && in.Serving == 2:
		return fmt.Sprintf("It was on both replicas that were serving, and worse on %s. ", printable(in.Instance))
	case in.Reach == "all":
		return fmt.Sprintf("It was on all %d replicas that were serving, and worst on %s. ", in.Serving, printable(in.Instance))
	}
	names := in.Instances
	if more := len(names) - mostNamed; more > 0 {
		names = append(names[:mostNamed:mostNamed], fmt.Sprint(more, " more"))
	}
	return fmt.Sprintf("It was on %d of %d replicas: %s. ", len(in.Instances), in.Serving, printable(listed(names)))
}
