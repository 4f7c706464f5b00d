package spawn

import (
	"fmt"
	"strings"
)

// An Output keeps the start and the end of a stream, [MaxOutput] bytes in all.
type Output struct {
	head, tail []byte
	size       int64
}

const half = MaxOutput / 2

func (o *Output) Write(p []byte) (int, error) {
	o.size += int64(len(p))
	n := min(len(p), half-len(o.head))
	o.head, o.tail = append(o.head, p[:n]...), append(o.tail, p[n:]...)
	if len(o.tail) > 2*half {
		o.tail = append(o.tail[:0], o.tail[len(o.tail)-half:]...)
	}
	return len(p), nil
}

// Cut reports whether the middle is left out.
func (o *Output) Cut() bool { return o.size > MaxOutput }

// String returns the stream as UTF-8, with a line in place of what is left out.
func (o *Output) String() string {
	text := string(o.head) + string(o.tail)
	if o.Cut() {
		text = fmt.Sprintf("%s\n[belay: %d bytes left out]\n%s", o.head, o.size-MaxOutput, o.tail[len(o.tail)-half:])
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
