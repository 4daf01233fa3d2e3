package export

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAFullDiskLeavesNoHalfLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	f, _ := OpenRotating(path, 1<<30, 1)
	defer f.Close()
	// The limit is on every file of the process, go test's log too, so it is set far out.
	const full = 1 << 24
	_ = os.Truncate(path, full-5)
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit)
	_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: full, Max: limit.Max})
	n, err := f.Write([]byte("ab\ncdef\n"))
	_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)
	_, _ = f.Write([]byte("g\n"))
	if text, _ := os.ReadFile(path); n != 3 || err == nil || string(text[full-5:]) != "ab\ng\n" {
		t.Errorf("wrote %d, %v; the file ends with %q", n, err, text[full-5:])
	}
}

func TestARemovedFileIsMadeAnew(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	f, _ := OpenRotating(path, 100, 1)
	defer f.Close()
	_ = os.Remove(path)
	_, _ = f.Write([]byte("a\n"))
	expect(t, path, "a\n")
}
