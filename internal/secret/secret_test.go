package secret

import (
	"encoding/base64"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestACredentialIsHiddenHoweverItIsQuoted(t *testing.T) {
	const key = "sk/Zq81+pw0Xr=4471"
	s := Of(key, "local")
	for message, want := range map[string]string{
		"bad key " + key + ".":                                 "bad key [hidden].",
		"cut: " + key[:11]:                                     "cut: [hidden]",
		"/login?key=" + url.QueryEscape(key):                   "/login?key=[hidden]",
		"as " + base64.StdEncoding.EncodeToString([]byte(key)): "as [hidden]",
		"localhost refused local":                              "localhost refused [hidden]",
	} {
		if got := s.Hide(message); got != want {
			t.Errorf("%q, want %q", got, want)
		}
	}
	data, _ := io.ReadAll(s.Reader(iotest.OneByteReader(strings.NewReader("local 1\nmodel=" + key + "\nend"))))
	if string(data) != "local 1\nmodel=[hidden]\nend" {
		t.Errorf("%q", data)
	}
}

func TestTheCredentialsOfAURLAreFoundEvenIfItIsMalformed(t *testing.T) {
	for _, text := range []string{"http://u:pa/ss#word@host", "https://pa/ss#word@host", "u:pa/ss#word@host:8081", "http://host/?a=1&token=pa%2Fss%23word"} {
		if !slices.Contains(InURL(text), "pa/ss#word") {
			t.Errorf("%s: %q", text, InURL(text))
		}
	}
	if found := append(InURL("requests@2.jsonl"), InURL("http://host:8000/metrics?format=text")...); found != nil {
		t.Errorf("%q", found)
	}
}

func TestOnlyAQueryValueThatIsNamedLikeACredentialIsOne(t *testing.T) {
	if got := Of(InURL("http://h/metrics?model=llama-3-8b&api_key=abcdefgh")...).Hide("llama-3-8b abcdefgh"); got != "llama-3-8b "+Hidden {
		t.Error(got)
	}
}
