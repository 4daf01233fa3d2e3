package proxy

import (
	"time"
)

// tunnel copies bytes both ways after an upgrade, until either side closes.
func (x *exchange) tunnel(up *socket) {
	x.stopReading()
	if !x.enter(replying, time.Now(), x) || x.failed.Load() != nil {
		x.complete = false
		x.abort(errShutdown)
		return
	}
	toUpstream := func(p piece) bool {
		x.touch(p.now)
		_, err := up.send(p.data, p.now, p.buf)
		return err == nil && x.failed.Load() == nil
	}
	x.readsClient = true
	x.clientReader.Go(func() {
		early := x.pending
		if x.pending = nil; len(early) > 0 && !toUpstream(piece{data: early, now: time.Now()}) {
			return
		}
		x.listening.Store(true)
		if err := x.client.receive(toUpstream); err != nil && !isTimeout(err) {
			x.abort(errClientGone)
		}
	})
	for x.failed.Load() == nil {
		err := up.receive(func(p piece) bool {
			x.touch(p.now)
			_, ok := x.sendClient(p.data, p.now, p.buf)
			return ok && x.failed.Load() == nil
		})
		if !isTimeout(err) {
			break
		}
		_ = up.SetReadDeadline(time.Time{})
	}
	// Either side may end a session; only the proxy's doing so is a failure.
	f := x.failed.Load()
	x.complete = f == nil || f == errClientGone
}
