package proxy

import "unsafe"

// region is some memory that each token of a stream needs. Between two tokens it leaves the processor's cache, and
// waiting for it piece by piece is a twentieth of a token's cost. So it is fetched during the read.
type region struct {
	start uintptr
	bytes int
}

func regionOf[T any](p *T) region { return region{uintptr(unsafe.Pointer(p)), int(unsafe.Sizeof(*p))} }
