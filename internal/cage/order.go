package cage

import (
	"github.com/belay-sh/belay/internal/cage/plan"
	"github.com/belay-sh/belay/internal/wire"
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
	var c codec
	o.walk(&c)
	return c.out
}

func decodeOrder(data []byte) (*order, error) {
	o, c := &order{}, codec{in: wire.NewReader(data)}
	o.walk(&c)
	return o, c.in.Err()
}

// codec reads values if in is set, and otherwise writes them.
type codec struct {
	in  *wire.Reader
	out []byte
}

func number[T ~int | ~uint8 | ~uint32 | ~uint64](c *codec, v *T) {
	if c.in != nil {
		*v = T(c.in.Uint())
	} else {
		c.out = wire.AppendUint(c.out, uint64(*v))
	}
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
	if c.in != nil {
		*v = c.in.Text()
	} else {
		c.out = wire.AppendString(c.out, *v)
	}
}

func list[T any](c *codec, v *[]T, item func(*T)) {
	if c.in != nil {
		*v = make([]T, c.in.Count())
	} else {
		c.out = wire.AppendUint(c.out, uint64(len(*v)))
	}
	for i := range *v {
		item(&(*v)[i])
	}
}
