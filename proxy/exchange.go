package proxy

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

// exchange is one proxied request. The connection's goroutine relays the reply, while a second one
// reads the rest of the request's body. Where the server's hangups do not tell of the client's leaving, that one
// then reads on to notice it.
type exchange struct {
	*conn
	request
	response
	measured guarded

	active    atomic.Int64            // when bytes last moved, from the server's epoch
	failed    atomic.Pointer[failure] // the first cause wins
	uploaded  atomic.Bool             // the whole request has been read
	answered  atomic.Bool             // the reply's head has been read
	listening atomic.Bool             // the client is being read, so its leaving is seen at once

	// Guarded by the connection's lock.
	upstream   *socket
	cancelDial context.CancelFunc
	rechecked  int64
	watched    bool // the request is all read, and a hang-up ends the exchange

	clientReader sync.WaitGroup
	readsClient  bool // that goroutine was started
	upload       upload
	hashing      hashing
	head         []byte // the request's head, until it is sent
	read         time.Time
}

func (c *conn) newExchange(r request, start, read time.Time) *exchange {
	x := &exchange{conn: c, request: r, read: read}
	x.measured.begin(c.server, start, r)
	x.upload.body.length = r.length
	return x
}

func (x *exchange) touch(now time.Time) { x.active.Store(int64(now.Sub(x.server.epoch))) }

// abort ends the exchange from any goroutine. It never blocks: it interrupts the waits, and the
// connection's goroutine closes the sockets.
func (x *exchange) abort(f *failure) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.abortLocked(f)
}

func (x *exchange) abortLocked(f *failure) {
	x.failed.CompareAndSwap(nil, f)
	if x.cancelDial != nil {
		x.cancelDial()
	}
	if x.upstream != nil {
		_ = x.upstream.SetDeadline(past)
	}
	x.expire()
}

func (x *exchange) run() next {
	now := time.Now()
	x.touch(now)
	if !x.enter(replying, now, x) {
		x.abort(errShutdown)
	} else if up := x.connect(); up != nil {
		x.converse(up)
		x.release(up)
	}
	return x.conclude()
}

func (x *exchange) converse(up *socket) {
	defer x.server.survive(func() { x.abort(errInternal) })
	x.startUpload(up)
	x.relay(up)
	if x.status == http.StatusSwitchingProtocols && x.failed.Load() == nil {
		x.tunnel(up)
	}
}

func (x *exchange) connect() *socket {
	up := x.server.pool.get()
	if up == nil {
		ctx, cancel := context.WithTimeout(context.Background(), x.server.opts.ConnectTimeout)
		defer cancel()
		x.mu.Lock()
		if x.cancelDial = cancel; x.failed.Load() != nil {
			cancel()
		}
		x.mu.Unlock()
		// Dialling needs a deep stack, which this goroutine would keep for the whole stream.
		var dialling sync.WaitGroup
		var err error
		dialling.Go(func() { up, err = x.server.dial(ctx) })
		if dialling.Wait(); err != nil {
			if x.failed.CompareAndSwap(nil, dialFailure(err)) {
				x.server.log.Warn("cannot connect to the upstream", zap.Error(err))
			}
			return nil
		}
		x.touch(time.Now())
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.failed.Load() != nil {
		up.close()
		return nil
	}
	x.upstream, x.cancelDial = up, nil
	return up
}

// stopReading ends the goroutine that reads the client.
func (x *exchange) stopReading() {
	if !x.readsClient {
		return
	}
	x.mu.Lock()
	x.expired = true
	_ = x.client.SetReadDeadline(past)
	x.mu.Unlock()
	x.clientReader.Wait()
}

// release keeps the upstream connection for another request, if both messages on it are whole.
// Closing it otherwise is what makes vLLM stop generating.
func (x *exchange) release(up *socket) {
	x.mu.Lock()
	x.upstream = nil
	x.mu.Unlock()
	if x.readsClient {
		_ = up.SetWriteDeadline(past)
		x.stopReading()
	}
	x.replyClaim.Set(x.server.opts.Budget, 0)
	if x.complete && x.reusable && x.keepFor > 0 && x.upload.forwarded && !x.server.opts.Budget.Tight() && up.SetDeadline(time.Time{}) == nil {
		x.server.pool.put(up, x.keepFor)
	} else {
		up.close()
	}
}

// conclude records the request, sends what ends its reply, and says what becomes of the connection.
func (x *exchange) conclude() next {
	f := x.failed.Load()
	if x.complete {
		f = nil
	}
	explain := f != nil && f.status != 0 && !x.headSent
	ending := timing.Ending{At: time.Now(), Outcome: x.outcome(f), Blocked: x.blocked}
	if explain {
		ending.Status = f.status
	}
	if x.inference {
		ending.RTT = x.roundTrip(ending.At)
	}
	x.awaitHashing()
	r := x.measured.finish(ending)
	if f != nil && f != errClientGone {
		x.server.log.Warn("request failed", zap.String("id", x.measured.Watch.ID()), zap.String("endpoint", x.endpoint),
			zap.String("outcome", string(ending.Outcome)), zap.String("cause", f.message))
	}
	switch {
	case explain:
		x.keepAlive = false
		return x.reply(f.response(x.measured.Watch.ID(), x.origin), x.request)
	case f != nil:
		return x.breakOff(f)
	case x.status == http.StatusSwitchingProtocols:
		return closeGently
	}
	// The last chunk goes after the record is made, so a client that has it can look the record up.
	if !x.enter(replying, time.Now(), x) || (x.inChunks && !x.sendLastChunk(r)) {
		return closeNow
	}
	if x.keepAlive && x.failed.Load() == nil {
		return keepOpen
	}
	return closeGently
}

// breakOff ends a reply that is not whole in a way that the client cannot take for its end.
func (x *exchange) breakOff(f *failure) next {
	unframed := x.headSent && !x.inChunks && x.body.length < 0
	switch {
	case unframed || f == errClientStalled:
		x.client.reset()
		return closeNow
	case f == errClientGone:
		return closeNow
	default:
		return closeGently
	}
}

func (x *exchange) outcome(f *failure) record.Outcome {
	// Many clients hang up on reading the closing event, without waiting for the last chunk.
	if f != nil && (f != errClientGone || !x.closed) {
		return f.outcome
	}
	return x.measured.judge()
}
