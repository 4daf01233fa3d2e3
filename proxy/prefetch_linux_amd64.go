package proxy

// prefetch has the processor begin to load some memory into its cache. It reads nothing, so any address will do.
func prefetch(address uintptr, bytes int)
