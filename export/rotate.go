package export

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLine is the longest torn line that is looked for.
const maxLine = 1 << 20

// RotatingFile is an io.WriteCloser for whole lines. It is not safe for concurrent use.
type RotatingFile struct {
	path     string
	maxSize  int64
	maxFiles int
	file     *os.File // nil after a failed rotation
	regular  bool     // a pipe or a device is never rotated or cut
	size     int64
}

// OpenRotating opens path for appending. At maxSize it becomes path.1, and so on up to maxFiles.
func OpenRotating(path string, maxSize int64, maxFiles int) (*RotatingFile, error) {
	f := &RotatingFile{path: path, maxSize: maxSize, maxFiles: maxFiles}
	return f, f.open()
}

func (f *RotatingFile) open() error {
	file, err := os.OpenFile(f.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && isTaken(file) {
		err = fmt.Errorf("another process is recording to %s, and each would lose lines when it rotates; give each proxy a file of its own", f.path)
	}
	if err == nil {
		f.file, f.regular, f.size = file, info.Mode().IsRegular(), info.Size()
		err = f.mendEnd()
	}
	if err != nil {
		f.file = nil
		return errors.Join(err, file.Close())
	}
	return nil
}

// mendEnd removes the half record that a crash left, or ends a last line that is anything else.
func (f *RotatingFile) mendEnd() error {
	if !f.regular || f.size == 0 {
		return nil
	}
	tail := make([]byte, min(f.size, maxLine))
	if _, err := f.file.ReadAt(tail, f.size-int64(len(tail))); err != nil {
		return err
	}
	last, start := tail[bytes.LastIndexByte(tail, '\n')+1:], []byte(`{"v":`)
	switch {
	case len(last) == 0:
		return nil
	case (bytes.HasPrefix(last, start) || bytes.HasPrefix(start, last)) && !json.Valid(last):
		f.size -= int64(len(last))
		return os.Truncate(f.path, f.size)
	default:
		f.size++
		_, err := f.file.WriteString("\n")
		return err
	}
}

// Write appends whole lines. After a short write, as on a full disk, the half line is taken back.
func (f *RotatingFile) Write(lines []byte) (written int, err error) {
	for len(lines) > 0 {
		if err := f.follow(); err != nil {
			return written, err
		}
		part := f.fitting(lines)
		if len(part) == 0 {
			if err := f.rotate(); err != nil {
				return written, err
			}
			continue
		}
		n, err := f.file.Write(part)
		if err != nil && f.regular {
			n = bytes.LastIndexByte(part[:n], '\n') + 1
			err = errors.Join(err, os.Truncate(f.path, f.size+int64(n)))
		}
		if written, lines = written+n, lines[n:]; err != nil {
			return written, err
		}
	}
	return written, nil
}

// follow opens the path anew if something else has moved or removed the file, and learns its size.
func (f *RotatingFile) follow() error {
	if f.file == nil {
		return f.open()
	}
	open, err := f.file.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(f.path); f.regular && (err != nil || !os.SameFile(open, named)) {
		return errors.Join(f.Close(), f.open())
	}
	f.size = open.Size()
	return nil
}

// fitting returns the lines that the file has room for. An empty file has room for one of any length.
func (f *RotatingFile) fitting(lines []byte) []byte {
	room := max(0, f.maxSize-f.size)
	if !f.regular || int64(len(lines)) <= room {
		return lines
	}
	if end := bytes.LastIndexByte(lines[:room], '\n'); end >= 0 || f.size > 0 {
		return lines[:end+1]
	}
	first, _, _ := bytes.Cut(lines, []byte("\n"))
	return lines[:min(len(first)+1, len(lines))]
}

// rotate moves the file that a symbolic link leads to, and leaves the link as it is.
func (f *RotatingFile) rotate() error {
	path, err := filepath.EvalSymlinks(f.path)
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	name := func(i int) string { return rotatedName(path, i) }
	free := 1
	for ; free < f.maxFiles; free++ {
		if _, err := os.Lstat(name(free)); errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	for i := free; i > 1; i-- {
		if err := os.Rename(name(i-1), name(i)); err != nil {
			return err
		}
	}
	return os.Rename(path, name(1))
}

// Close closes the file.
func (f *RotatingFile) Close() error {
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

// Earlier is what a path and its rotated files held when it was opened, the newest first.
type Earlier struct {
	Contents []*io.SectionReader
	files    []*os.File
}

// OpenEarlier must be called before anything more is written. Later writes and rotations then change nothing that it
// gives. It leaves out what is no regular file, or cannot be opened.
func OpenEarlier(path string, maxFiles int) *Earlier {
	e := new(Earlier)
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return e
	}
	for i := 0; i <= maxFiles; i++ {
		name := path
		if i > 0 {
			name = rotatedName(path, i)
		}
		info, err := os.Stat(name)
		if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			continue
		}
		if file, err := os.Open(name); err == nil {
			e.files, e.Contents = append(e.files, file), append(e.Contents, io.NewSectionReader(file, 0, info.Size()))
		}
	}
	return e
}

// Close closes the files, which were only read.
func (e *Earlier) Close() {
	for _, file := range e.files {
		file.Close()
	}
}

func rotatedName(path string, i int) string { return fmt.Sprintf("%s.%d", path, i) }
