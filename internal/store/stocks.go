package store

import (
	"reflect"
	"slices"
	"unsafe"
)

// stocks is the memory that a quickReader lends its records from. It is used again after each reset.
type stocks struct {
	byKind   []stock
	maps     []map[string]string
	usedMaps int
}

// stock is a block of values of one type.
type stock struct {
	block      reflect.Value
	start      unsafe.Pointer
	used, room int
	size       int // of a value
}

// stockKind is a place in stockTypes, which is complete once the package is initialised.
type stockKind int

var stockTypes []reflect.Type

func stockOf(t reflect.Type) stockKind {
	if !slices.Contains(stockTypes, t) {
		stockTypes = append(stockTypes, t)
	}
	return stockKind(slices.Index(stockTypes, t))
}

// take returns some zero values, and whether they follow the last ones of their kind.
func (s *stocks) take(kind stockKind, n int) (first unsafe.Pointer, follows bool) {
	if s.byKind == nil {
		s.byKind = make([]stock, len(stockTypes))
	}
	k := &s.byKind[kind]
	if follows = k.used+n <= k.room; !follows {
		const least = 64
		t, room := stockTypes[kind], max(least, n, 2*k.room)
		block := reflect.MakeSlice(reflect.SliceOf(t), room, room)
		*k = stock{block: block, start: block.UnsafePointer(), room: room, size: int(t.Size())}
	}
	first = unsafe.Add(k.start, k.used*k.size)
	k.used += n
	return first, follows
}

func (s *stocks) takeMap() map[string]string {
	if s.usedMaps == len(s.maps) {
		s.maps = append(s.maps, map[string]string{})
	}
	s.usedMaps++
	clear(s.maps[s.usedMaps-1])
	return s.maps[s.usedMaps-1]
}

func (s *stocks) reset() {
	for i := range s.byKind {
		if k := &s.byKind[i]; k.used > 0 {
			k.block.Slice(0, k.used).Clear()
			k.used = 0
		}
	}
	s.usedMaps = 0
}
