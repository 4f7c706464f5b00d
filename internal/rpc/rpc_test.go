package rpc

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

// exchange returns the messages that a stream yields, and the answers that it gets.
func exchange(stream string, limit int) (got []Message, answers string) {
	var out bytes.Buffer
	c := NewConn(strings.NewReader(stream), &out)
	for c.limit = limit; ; {
		m, err := c.Read()
		if err != nil {
			return got, out.String()
		}
		got = append(got, m)
	}
}

const good = `{"jsonrpc":"2.0","id":"next","method":"m"}`

func cases() [][3]string {
	long := strings.Repeat(`}\"`, 100_000)
	// A line, the message that it yields, and the start of its answer.
	return [][3]string{
		{`{"jsonrpc":"2.0","id":1,"method":"m","params":{"a": 1}}` + "\r", `{"id":1,"method":"m","params":{"a":1}}`, ""},
		{`{"jsonrpc":"2.0","method":"m","Method":"n","params":null}`, `{"method":"m"}`, ""},
		{`{"jsonrpc":"2.0","id":1,"result":null}`, `{"id":1,"result":null}`, ""},
		{`{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":""}}`, "", ""},
		{" ", "", ""},
		{`{`, "", `"id":null,"error":{"code":-32700`},
		{strings.Repeat("[", 20_000), "", `"id":null,"error":{"code":-32700`},
		{`{"jsonrpc":"2.0","id":1,"method":"` + "\xff" + `"}`, "", `"id":1,"error":{"code":-32700`},
		{`null`, "", `"id":null,"error":{"code":-32600`},
		{`{"jsonrpc":"2.0","id":{},"method":"m"}`, "", `"id":null,"error":{"code":-32600`},
		{`{"jsonrpc":"2.0","id":1.5,"method":"m"}`, "", `"id":null,"error":{"code":-32600`},
		{`{"jsonrpc":"2.0","id":1,"method":7}`, "", `"id":1,"error":{"code":-32600`},
		{`{"jsonrpc":"2.0","id":1,"method":"m","params":7}`, "", `"id":1,"error":{"code":-32600`},
		{`{"params":{"id":2,"a":["` + long + `"]},"method":"m","jsonrpc":"2.0","id":1}`, "", `"id":1,"error":{"code":-32600,"message":"a message has at most`},
		{long, "", `"id":null,"error":{"code":-32600`},
		{`{"result":{"a":"` + long + `"},"jsonrpc":"2.0","id":1}`, `{"id":1,"error":{"code":-32603`, ""},
		{`{"jsonrpc":"2.0","id":1,"error":"no"}`, `{"id":1,"error":{"code":-32603`, ""},
	}
}

func TestABadLineCostsOnlyItself(t *testing.T) {
	for _, c := range cases() {
		got, answers := exchange(c[0]+"\n"+good, 100_000)
		if len(got) == 0 || string(got[len(got)-1].ID) != `"next"` {
			t.Fatalf("%.80s: the next line was lost", c[0])
		}
		var yielded string
		if len(got) > 1 {
			yielded = string(Marshal(got[0]))
		}
		if answer := strings.TrimPrefix(answers, `{"jsonrpc":"2.0",`); (yielded == "") != (c[1] == "") || (answer == "") != (c[2] == "") ||
			!strings.HasPrefix(yielded, c[1]) || !strings.HasPrefix(answer, c[2]) {
			t.Errorf("%.80s: yields %s and is answered %s; want %s and %s", c[0], yielded, answer, c[1], c[2])
		}
	}
}

func TestKey(t *testing.T) {
	if Key([]byte(`"\u0031"`)) != Key([]byte(`"1"`)) || Key([]byte(`1`)) == Key([]byte(`"1"`)) {
		t.Error("a key must follow an id's value")
	}
}

// Whatever is read can be written, and then reads the same.
func FuzzRead(f *testing.F) {
	for _, c := range cases() {
		f.Add(c[0][:min(len(c[0]), 300)])
	}
	f.Fuzz(func(t *testing.T, stream string) {
		got, answers := exchange(stream, 200)
		for answer := range strings.Lines(answers) {
			if !json.Valid([]byte(answer)) {
				t.Fatalf("the answer %q is not JSON", answer)
			}
		}
		for _, m := range got {
			var out bytes.Buffer
			_ = NewConn(nil, &out).Write(m)
			if again, _ := exchange(out.String(), MaxLine); len(again) != 1 || !bytes.Equal(Marshal(again[0]), Marshal(m)) {
				t.Fatalf("%s comes back as %s", &out, Marshal(again))
			}
		}
	})
}
