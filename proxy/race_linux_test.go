//go:build race

package proxy

// raceDetector makes sync.Pool drop buffers at random.
const raceDetector = true
