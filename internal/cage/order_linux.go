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

	network bool     // the supervisor routes connections and answers names
	watch   []string // see Guard.Programs
	note    []string // see Guard.Noted
	procs   int
	admit   bool

	workspace string
	stage     Stage

	// The Landlock tier has these in place of steps; see [plan.Allowlist].
	own                           string // the cage's own folder
	found, closed, listed, shared []string
}

// walk visits every field, so that one function defines both directions. Strings
// are arbitrary bytes.
func (o *order) walk(c *codec) {
	list(c, &o.steps, func(s *plan.Step) { walkStep(c, s) })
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
	c.flag(&o.network)
	list(c, &o.watch, c.text)
	list(c, &o.note, c.text)
	number(c, &o.procs)
	c.flag(&o.admit)
	c.text(&o.workspace)
	c.text(&o.stage.Dir)
	c.flag(&o.stage.Copy)
	c.text(&o.own)
	list(c, &o.found, c.text)
	list(c, &o.closed, c.text)
	list(c, &o.listed, c.text)
	list(c, &o.shared, c.text)
}

func (o *order) tier() Tier {
	if o.own != "" {
		return Landlock
	}
	return Full
}

func (o *order) encode() []byte { return encode(o.walk) }

func decodeOrder(data []byte) (*order, error) {
	o := &order{}
	return o, decode(data, o.walk)
}

func encode(walk func(*codec)) []byte {
	c := codec{data: make([]byte, 0, 2<<10)}
	walk(&c)
	return c.data
}

func decode(data []byte, walk func(*codec)) error {
	c := codec{reading: true, data: data}
	if walk(&c); c.failed || len(c.data) > 0 {
		return errors.New("malformed message")
	}
	return nil
}

// codec takes values off the front of data, or appends them to it.
type codec struct {
	data            []byte
	reading, failed bool
}

func number[T ~int | ~int64 | ~uint8 | ~uint32 | ~uint64](c *codec, v *T) {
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
