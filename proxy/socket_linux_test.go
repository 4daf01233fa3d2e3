package proxy

import (
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

func TestRunningOutOfDescriptorsIsSurvived(t *testing.T) {
	each(t, func(f *fixture) {
		open, upstream := f.stream()
		connected := f.dial().send("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
		f.accept().send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
		connected.response()
		f.outcome(record.OK)

		var limit syscall.Rlimit
		f.check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		f.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: limit.Max}))
		var hogs []*os.File
		for hog, err := os.Open(os.DevNull); err == nil; hog, err = os.Open(os.DevNull) {
			hogs = append(hogs, hog)
		}
		connected.send(chat).expectError(http.StatusServiceUnavailable, "descriptors")
		hogs[0].Close()
		waiting, err := net.Dial("tcp", f.address)
		upstream.send(chunk(token("b")))
		open.expect(token("b"))
		for _, hog := range hogs[1:] {
			hog.Close()
		}
		f.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))

		f.outcome(record.Refused)
		f.peer(waiting, err).send(chat)
		f.accept().send(emptyOK)
		f.outcome(record.OK)
		open.finish(upstream)
	})
}

func TestAReadSaysWhenTheKernelReceivedIt(t *testing.T) {
	each(t, func(f *fixture) {
		raw, err := net.Dial("tcp", f.upstream.Addr().String())
		f.check(err)
		s, sender := new(socket), f.accept()
		s.init(f.server, raw, true)
		defer s.close()
		var got piece
		var before, after time.Time
		// The kernel starts stamping a moment after the first socket asks for it.
		for end := time.Now().Add(patience); got.data == nil || (s.fast && !got.stamped && after.Before(end)); {
			before = time.Now()
			sender.send("x")
			after = time.Now()
			f.check(s.receive(func(p piece) bool { got = p; return false }))
		}
		if got.stamped != s.fast || got.arrived.Before(before) || got.arrived.Before(got.now) != s.fast {
			f.Errorf("sent from %v to %v, and got %v, stamped %v", before, after, got.arrived, got.stamped)
		}
	})
}

func TestRelayingAnEventAllocatesNothing(t *testing.T) {
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		r.peer.expect(crlf[:r.reader.Buffered()])
		event, got := []byte(chunk(token("b"))), make([]byte, 1024)
		n := testing.AllocsPerRun(2000, func() {
			_, _ = upstream.conn.Write(event)
			_, _ = r.conn.Read(got)
		})
		if r.conn.Close(); n != 0 && !raceDetector {
			f.Errorf("%v allocations for each event", n)
		}
		if record := f.outcome(record.ClientGone); record.ITL.Count < 2000 || record.RTT == nil {
			f.Errorf("%+v", record)
		}
	})
}
