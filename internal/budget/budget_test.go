package budget

import (
	"sync"
	"testing"
)

// fill takes a kilobyte at a time until that is refused.
func fill(b *Budget, use Use) {
	for granted := true; granted; {
		granted = b.Take(1<<10, use)
	}
}

func TestHistoryGoesFirstThenMeasuringAndNewWorkLast(t *testing.T) {
	b := New(Least)
	roomy := b.HistoryBytes()
	fill(b, Measuring)
	if b.HistoryBytes() > roomy/10 || b.HistoryBytes() == 0 || b.Take(1<<10, Spans) || b.Full(1<<10) {
		t.Errorf("with measuring refused: history has %d bytes of %d, full %v", b.HistoryBytes(), roomy, b.Full(1<<10))
	}
	fill(b, Request)
	if !b.Full(1<<10) || !b.Tight() || b.Used()+b.HistoryBytes()+2*b.ReplyBytes() > b.Heap() || b.Heap() >= b.Total() {
		t.Errorf("with requests refused: %d bytes are used, of a heap of %d", b.Used(), b.Heap())
	}
	if got := b.Refusals(); got["measuring"] != 1 || got["spans"] != 1 || got["request"] != 1 || got["history"] != 0 {
		t.Error(got)
	}
	if b.Add(-b.Used()); b.Tight() || b.HistoryBytes() != roomy {
		t.Errorf("once all is given back, history has %d bytes of %d", b.HistoryBytes(), roomy)
	}
}

func TestARefusedClaimKeepsWhatItHadAndCanAlwaysShrink(t *testing.T) {
	b := New(Least)
	var c Claim
	if !c.Resize(b, 1000, Measuring) || c.Resize(b, Least, Measuring) || c.Bytes() != 1000 || b.Used() != 1000 {
		t.Fatalf("it holds %d bytes, and %d are used", c.Bytes(), b.Used())
	}
	b.Add(Least)
	if !c.Resize(b, 10, Measuring) || b.Used() != Least+10 {
		t.Errorf("it holds %d bytes, and %d are used", c.Bytes(), b.Used())
	}
}

func TestManyTakersAtOnceGetNoMoreThanOne(t *testing.T) {
	alone, shared := New(Least), New(Least)
	fill(alone, Request)
	var takers sync.WaitGroup
	for range 8 {
		takers.Go(func() { fill(shared, Request) })
	}
	if takers.Wait(); shared.Used() > alone.Used() || shared.Used() < alone.Used()-8<<10 {
		t.Errorf("they got %d bytes, and one alone %d", shared.Used(), alone.Used())
	}
}
