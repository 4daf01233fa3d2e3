//go:build !unix

package export

import "os"

// isTaken cannot tell here. On Windows a file that another process has open cannot be rotated, and that is logged.
func isTaken(*os.File) bool { return false }
