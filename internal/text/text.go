// Package text keeps what users wrote from being taken for anything but text.
package text

import (
	"strings"
	"unicode"
)

// Printable replaces all that a terminal would obey, tabs and line ends included.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		} else if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

// ShellWord quotes a string so that a POSIX shell reads it as one word.
func ShellWord(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
