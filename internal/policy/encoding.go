package policy

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// decode returns a file's text as UTF-8 with no BOM and with LF for CRLF.
func decode(path string, data []byte) (string, *Error) {
	const suggestion = "save the file as UTF-8"
	text := string(data)
	// Windows PowerShell writes UTF-16 when it redirects output.
	if bytes.HasPrefix(data, []byte("\xff\xfe")) && len(data)%2 == 0 {
		text = decodeUTF16(data, binary.LittleEndian)
	} else if bytes.HasPrefix(data, []byte("\xfe\xff")) && len(data)%2 == 0 {
		text = decodeUTF16(data, binary.BigEndian)
	}
	text = strings.ReplaceAll(strings.TrimLeft(text, "\uFEFF"), "\r\n", "\n")

	number := 0
	for line := range strings.Lines(text) {
		number++
		switch {
		case strings.Contains(line, "\x00"):
			return "", &Error{path, number, "the line holds NUL bytes, as UTF-16 and binary files do", suggestion}
		case !utf8.ValidString(line):
			return "", &Error{path, number, "the line is not valid UTF-8", suggestion}
		case strings.Contains(line, "\r"):
			return "", &Error{path, number, "the line holds a lone carriage return", "save the file with LF or CRLF line endings"}
		}
	}
	return text, nil
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
