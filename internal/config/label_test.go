package config

import (
	"strings"
	"testing"
)

func TestWrongRulesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"team":            "is not NAME=HEADER",
		"X-Team=team":     "is not NAME=HEADER",
		"team=X Team":     "is not NAME=HEADER",
		"model=X-Model":   `"model" is taken`,
		"a=X-One,a=X-Two": "given twice",

		"a=A,b=B,c=C,d=D,e=E,f=F,g=G,h=H,i=I": "at most 8",
	} {
		if _, err := ParseLabels(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", text, err, want)
		}
	}
}

func read(t *testing.T, key, header, value string) string {
	rules, err := ParseLabels(" who = " + header + ", ")
	if err != nil {
		t.Fatal(err)
	}
	return NewLabelReader(rules, key).Read(func(string) []byte { return []byte(value) })["who"]
}

func TestValuesAreBoundedText(t *testing.T) {
	for value, want := range map[string]string{"rag": "rag", "": "", "a\xffb": "a?b", strings.Repeat("東", 30): strings.Repeat("東", 21) + "?"} {
		if got := read(t, "", "X-Team", value); got != want {
			t.Errorf("%q became %q", value, got)
		}
	}
}

func TestACredentialIsOnlyEverAKeyedHash(t *testing.T) {
	for header, value := range map[string]string{
		"Authorization": "hunter2", "x-api-key": "hunter2", "Cookie": "a=hunter2", "X-Team": "Bearer hunter2", "X-Who": "sk-hunter2",
	} {
		got := read(t, "k", header, value)
		if strings.Contains(got, "hunter2") || got != read(t, "k", header, value) || got == read(t, "k", header, value+"3") {
			t.Errorf("%s: %q does not stand for the credential alone", header, got)
		}
		keyless := read(t, "", header, value)
		if got == read(t, "other", header, value) || keyless == read(t, "", header, value) {
			t.Errorf("%s: %q does not depend on a key", header, got)
		}
	}
}
