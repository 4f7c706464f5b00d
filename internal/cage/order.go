package cage

import (
	"encoding/binary"
	"errors"

	"github.com/belay-sh/belay/internal/cage/plan"
)

// order is all that the init needs to know.
type order struct {
	steps    []plan.Step
	grants   []plan.Grant
	remapped []string // where the id-mapped trees that come with the order belong
	program  string   // the host's path of the running binary
	dir      string
	args     []string
	env      []string
	abi      int
	fromRoot bool
	ignored  uint64 // bit N-1 is set if the command starts with signal N ignored
}

// walk visits every field, so that one function defines both directions. Strings
// are arbitrary bytes.
func (o *order) walk(c *codec) {
	list(c, &o.steps, func(s *plan.Step) {
		number(c, &s.Op)
		c.text(&s.Path)
		c.text(&s.Data)
		number(c, &s.Mode)
		number(c, &s.Size)
		c.flag(&s.Writable)
		c.flag(&s.Devices)
		c.flag(&s.Optional)
	})
	list(c, &o.grants, func(g *plan.Grant) {
		c.text(&g.Path)
		number(c, &g.Right)
	})
	list(c, &o.remapped, c.text)
	c.text(&o.program)
	c.text(&o.dir)
	list(c, &o.args, c.text)
	list(c, &o.env, c.text)
	number(c, &o.abi)
	c.flag(&o.fromRoot)
	number(c, &o.ignored)
}

func (o *order) encode() []byte {
	c := codec{data: make([]byte, 0, 8<<10)}
	o.walk(&c)
	return c.data
}

func decodeOrder(data []byte) (*order, error) {
	o, c := &order{}, codec{reading: true, data: data}
	if o.walk(&c); c.failed || len(c.data) > 0 {
		return nil, errors.New("malformed order")
	}
	return o, nil
}

// codec takes values off the front of data, or appends them to it.
type codec struct {
	data            []byte
	reading, failed bool
}

func number[T ~int | ~uint8 | ~uint32 | ~uint64](c *codec, v *T) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*v))
		return
	}
	value, size := binary.Uvarint(c.data)
	*v, c.data, c.failed = T(value), c.data[max(size, 0):], c.failed || size <= 0
}

// length codes the length of something whose items take at least a byte each.
func (c *codec) length(n int) int {
	if number(c, &n); c.reading && (n < 0 || n > len(c.data)) {
		c.failed = true
		return 0
	}
	return n
}

func (c *codec) flag(v *bool) {
	n := 0
	if *v {
		n = 1
	}
	number(c, &n)
	*v = n != 0
}

func (c *codec) text(v *string) {
	if n := c.length(len(*v)); c.reading {
		*v, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *v...)
	}
}

func list[T any](c *codec, v *[]T, item func(*T)) {
	if n := c.length(len(*v)); c.reading {
		*v = make([]T, n)
	}
	for i := range *v {
		item(&(*v)[i])
	}
}
