package timing

import (
	"bytes"
	"sync"

	"ttftproxy/internal/record"
)

// calls are the last parts of the paths that change an engine's state.
var calls = []string{
	"reset_prefix_cache", "reset_mm_cache", "flush_cache", "sleep", "wake_up", "pause", "resume", "load_lora_adapter", "unload_lora_adapter",
	"start_profile", "stop_profile", "scale_elastic_ep", "collective_rpc", "update_weights",
}

// CallOf names a request that would change the engine's state, from a fixed set, or returns "".
func CallOf(post bool, path []byte) string {
	path = bytes.TrimSuffix(path, []byte("/"))
	last := path[bytes.LastIndexByte(path, '/')+1:]
	for _, call := range calls {
		if post && string(last) == call {
			return call
		}
	}
	return ""
}

// eventList waits for the next engine line.
type eventList struct {
	mu      sync.Mutex
	waiting []record.Event
}

// note keeps a request that has ended, if it was a call that the engine took.
func (e *eventList) note(call string, r *record.Request) {
	const most = 32
	if call == "" || r.Outcome != record.OK {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.waiting) < most {
		e.waiting = append(e.waiting, record.Event{Time: r.Time, Call: call})
	}
}

func (e *eventList) take() (taken []record.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	taken, e.waiting = e.waiting, nil
	return taken
}
