//go:build !amd64

package proxy

func prefetch(uintptr, int) {}
