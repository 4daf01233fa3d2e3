package timing

import (
	"math"
	"sync/atomic"
	"time"
)

// highestBucket holds the gaps of nine hours and more.
const highestBucket = 400

// recentGaps pools all streams' gaps between two fetches of the engine's metrics, so that the edge's
// ITL and the engine's are of the same time. It takes no lock.
type recentGaps struct {
	buckets  [highestBucket - lowestBucket + 1]atomic.Int32
	sum, max atomic.Int64
}

func (g *recentGaps) add(bucket int32, d time.Duration) {
	g.buckets[min(bucket, highestBucket)-lowestBucket].Add(1)
	g.sum.Add(int64(d))
	for longest := g.max.Load(); int64(d) > longest && !g.max.CompareAndSwap(longest, int64(d)); {
		longest = g.max.Load()
	}
}

// take describes the gaps since it was last called, or returns nil if there were none.
func (g *recentGaps) take() *ITL {
	all := gaps{sum: time.Duration(g.sum.Swap(0)), max: time.Duration(g.max.Swap(0))}
	for i := range g.buckets {
		if n := g.buckets[i].Swap(0) & math.MaxInt32; n > 0 {
			all.buckets, all.count = append(all.buckets, Bucket{int32(i + lowestBucket), n}), all.count+int(n)
		}
	}
	return all.summary()
}
