//go:build unix

package export

import (
	"errors"
	"os"
	"syscall"
)

// isTaken locks a file until it is closed, or reports that another process has. Where the file system has no
// locks, it is taken to be free.
func isTaken(file *os.File) bool {
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
