package cage

// The payloads of the line's messages. Each function visits every field, and so
// defines both directions.

type rewrite struct{ path, content string }

func (r *rewrite) walk(c *codec) {
	c.text(&r.path)
	c.text(&r.content)
}

func walkTexts(texts *[]string) func(*codec) {
	return func(c *codec) { list(c, texts, c.text) }
}

func walkSeals(seals *[]Seal) func(*codec) {
	return func(c *codec) {
		list(c, seals, func(s *Seal) {
			c.text(&s.Path)
			c.flag(&s.Rewritable)
			c.flag(&s.Hidden)
		})
	}
}

func walkLaunch(l *Launch) func(*codec) {
	return func(c *codec) {
		c.text(&l.Path)
		c.text(&l.Named)
		c.text(&l.Dir)
		list(c, &l.Args, c.text)
		list(c, &l.Env, c.text)
		list(c, &l.Lineage, func(pid *int) { number(c, pid) })
	}
}

func walkLull(l *Lull) func(*codec) {
	return func(c *codec) {
		number(c, &l.For)
		number(c, &l.Epoch)
	}
}
