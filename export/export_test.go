package export

import (
	"io"
	"sort"
	"strings"
	"testing"

	"go.uber.org/zap"

	"ttftproxy/internal/record"
)

func TestBucketsTellCloseLatenciesApart(t *testing.T) {
	for _, pair := range [][2]float64{{0.770, 0.899}, {0.033, 0.045}} {
		if bounds := latencyBuckets(); sort.SearchFloat64s(bounds, pair[0]) == sort.SearchFloat64s(bounds, pair[1]) {
			t.Errorf("%v share a bucket", pair)
		}
	}
}

func TestAStuckDiskDropsRecordsCountsThemAndDelaysNothing(t *testing.T) {
	disk, out := io.Pipe()
	file := NewFile(out, nil, zap.NewNop())
	sent := int64(fileQueue + 1000)
	for range sent {
		file.Settled(new(record.Request))
	}
	lines := make(chan int)
	go func() {
		text, _ := io.ReadAll(disk)
		lines <- strings.Count(string(text), "}\n")
	}()
	if err := file.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	if n := int64(<-lines); n != file.written.Load() || n == sent || n+file.overflowed.Load() != sent {
		t.Errorf("%d lines, %d written and %d dropped of %d", n, file.written.Load(), file.overflowed.Load(), sent)
	}
}
