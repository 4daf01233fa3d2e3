package export

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, path string, maxSize int64, lines string) {
	t.Helper()
	f, err := OpenRotating(path, maxSize, 2)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if n, err := f.Write([]byte(lines)); n != len(lines) || err != nil {
		t.Fatal(n, err)
	}
}

func expect(t *testing.T, path, want string) {
	t.Helper()
	if got, _ := os.ReadFile(path); string(got) != want {
		t.Errorf("%s holds %q, want %q", filepath.Base(path), got, want)
	}
}

func TestFilesRotateBetweenLinesAndTheOldestGoes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	write(t, path, 5, "a\n")
	write(t, path, 5, "b\nc\nd\nlonger than a file\ne\n")
	for suffix, want := range map[string]string{"": "e\n", ".1": "longer than a file\n", ".2": "c\nd\n", ".3": ""} {
		expect(t, path+suffix, want)
	}
}

func TestOnlyHalfARecordIsRemovedAtOpening(t *testing.T) {
	for before, want := range map[string]string{"a\n{\"v\":1,\"ki": "a\nz\n", `{"v":1}`: "{\"v\":1}\nz\n", "a note": "a note\nz\n"} {
		path := filepath.Join(t.TempDir(), "r")
		_ = os.WriteFile(path, []byte(before), 0o600)
		write(t, path, 100, "z\n")
		expect(t, path, want)
	}
}

func TestALinkedFileRotatesWhereItIs(t *testing.T) {
	link, volume := filepath.Join(t.TempDir(), "records"), t.TempDir()
	if err := os.Symlink(filepath.Join(volume, "real"), link); err != nil {
		t.Skip(err)
	}
	f, err := OpenRotating(link, 4, 3)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, err = f.Write([]byte("one\ntwo\nsix\n"))
	beside, _ := filepath.Glob(link + "*")
	there, _ := filepath.Glob(volume + "/*")
	if last, _ := os.ReadFile(link); err != nil || len(beside) != 1 || len(there) != 3 || string(last) != "six\n" {
		t.Errorf("%v; %q beside the link, %q on its volume, and %q through it", err, beside, there, last)
	}
}

func TestWhatTheFilesHeldAtTheStartOutlastsWritesAndRotations(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.jsonl")
	f, err := OpenRotating(path, 4, 2)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, _ = f.Write([]byte("a\nb\nc\n"))
	earlier := OpenEarlier(path, 2)
	defer earlier.Close()
	_, _ = f.Write([]byte("d\ne\nf\ng\nh\ni\nj\nk\n"))
	var held []string
	for _, content := range earlier.Contents {
		text, _ := io.ReadAll(content)
		held = append(held, string(text))
	}
	if strings.Join(held, "|") != "c\n|a\nb\n" {
		t.Errorf("%q", held)
	}
}
