package proxy

import "time"

// upload is the state of the request's body.
type upload struct {
	body      body
	size      int64
	broken    bool // the upstream stopped taking it
	forwarded bool
}

// startUpload sends the head with as much of the body as came with it, and leaves the rest to the
// goroutine that reads the client.
func (x *exchange) startUpload(up *socket) {
	b := x.server.buffers.get()
	early := x.pending
	x.pending = nil
	more := x.forward(up, piece{data: early, buf: b, arrived: x.read, now: time.Now()})
	x.server.buffers.put(b)
	if !more && x.watch() {
		return
	}
	x.readsClient = true
	x.clientReader.Go(func() {
		defer x.server.survive(func() { x.abort(errInternal) })
		if more && (!x.readClient(func(p piece) bool { return x.forward(up, p) }) || x.watch()) {
			return
		}
		x.listen()
	})
}

// watch leaves it to the server's hangups to notice the client leaving, if they can.
func (x *exchange) watch() bool {
	if !x.told || x.upgrade {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.watched = true
	if x.gone {
		x.abortLocked(errClientGone)
	}
	return true
}

// forward passes on a piece of the request, and reports whether more is to come. If the upstream
// stops taking it the rest is discarded: the upstream may have answered, and that must be heard.
func (x *exchange) forward(up *socket, p piece) bool {
	u, b := &x.upload, p.buf
	b.clear()
	b.out, x.head = append(b.out, x.head...), nil
	rest, err := u.body.relay(b, p.data, x.length == chunked)
	for _, data := range b.payloads {
		u.size += int64(len(data))
		if x.inference {
			x.measured.Sending(data)
		}
	}
	switch limit := x.server.opts.MaxRequestBytes; {
	case err != nil:
		x.abort(badRequest("the request's body has " + err.Error()))
		return false
	case u.size > limit:
		x.abort(requestTooLarge(limit))
		return false
	}
	done := u.body.done()
	if done {
		if x.length == chunked {
			b.out = appendLastChunk(b.out, u.body.chunks.trailer)
		}
		x.pending = append([]byte(nil), rest...)
		x.measured.Received(p.arrived)
		x.uploaded.Store(true)
	}
	x.claim.Set(x.server.opts.Budget, cap(x.pending)+cap(u.body.chunks.trailer))
	if !u.broken && len(b.out) > 0 {
		x.touch(p.now)
		blocked, err := up.send(b.out, p.now, b)
		if u.broken = err != nil; blocked > 0 {
			x.touch(p.now.Add(blocked))
		}
		if u.forwarded = done && !u.broken; u.forwarded {
			x.measured.Watch.Forwarded(p.now.Add(blocked))
		}
	}
	if x.inference {
		x.hash(b.payloads, done)
	}
	return !done && x.failed.Load() == nil
}

// listen reads on after the request, to notice the client leaving. What it sends is the next
// request, and is kept; past a limit, the patrol looks for a hang-up instead.
func (x *exchange) listen() {
	x.listening.Store(true)
	defer x.listening.Store(false)
	x.readClient(func(p piece) bool {
		x.pending = append(x.pending, p.data...)
		x.claim.Set(x.server.opts.Budget, cap(x.pending))
		return len(x.pending) < x.server.opts.MaxHeaderBytes && !x.server.opts.Budget.Tight()
	})
}

// readClient reads until take has enough, and reports whether the exchange goes on.
func (x *exchange) readClient(take func(piece) bool) bool {
	err := x.client.receive(take)
	if err != nil && !isTimeout(err) {
		x.abort(errClientGone)
	}
	return err == nil && x.failed.Load() == nil
}
