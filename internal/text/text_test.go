package text_test

import (
	"os/exec"
	"testing"

	"bulkhead.dev/bulkhead/internal/text"
)

func TestPrintable(t *testing.T) {
	for given, want := range map[string]string{
		"café 東京":        "café 東京",
		"a\tb\r\nc":      "a b  c",
		"\x1b[2J":        "\uFFFD[2J",
		"a\u202eb\u009b": "a\uFFFDb\uFFFD",
		"a\xff":          "a\uFFFD",
	} {
		if got := text.Printable(given); got != want {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}

func TestAShellReadsShellWordAsOneWord(t *testing.T) {
	for _, word := range []string{"", "two words", "it's", "''", `$PWD "*" \`, "a\nb"} {
		got, err := exec.Command("sh", "-c", "printf '[%s]' "+text.ShellWord(word)).Output()
		if err != nil || string(got) != "["+word+"]" {
			t.Errorf("%q: the shell read %s, with error %v", word, got, err)
		}
	}
}
