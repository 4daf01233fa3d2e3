package replay

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

func TestLongPromptsAreSentWithoutBeingHeld(t *testing.T) {
	var received atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		received.Add(n)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	l := Load{Requests: slices.Repeat([]Request{{Endpoint: "chat", Prompt: 200_000, Cached: 100_000, Output: 1, Labels: func() map[string]string { return nil }}}, 20)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result, err := l.Play(t.Context(), Options{BaseURL: server.URL, Speed: 1, Timeout: time.Minute, Now: time.Now, Sleep: Sleep})
	runtime.ReadMemStats(&after)
	if allocated := int64(after.TotalAlloc - before.TotalAlloc); err != nil || result.OK != 20 || received.Load() < 20*200_000*3 || allocated > received.Load()/3 {
		t.Errorf("%v, %+v: %d bytes allocated to send %d", err, result, allocated, received.Load())
	}
}
