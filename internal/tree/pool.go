package tree

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Progress counts the work done so far. Another goroutine may read it.
type Progress struct {
	Files, Bytes atomic.Int64
}

func (p *Progress) add(files, bytes int64) {
	if p != nil {
		p.Files.Add(files)
		p.Bytes.Add(bytes)
	}
}

// A pool spreads a recursive walk over the processors. Work that finds no idle
// one is done in place, so a small walk starts no goroutine to speak of.
type pool struct {
	idle atomic.Int32
}

func workers() int { return min(runtime.GOMAXPROCS(0), 12) }

func newPool() *pool {
	p := new(pool)
	p.idle.Store(int32(workers()) - 1)
	return p
}

// A batch is the work of one folder.
type batch struct {
	pool    *pool
	wg      sync.WaitGroup
	started bool
}

func (b *batch) do(work func()) {
	if b.pool.idle.Add(-1) < 0 {
		b.pool.idle.Add(1)
		work()
		return
	}
	b.started = true
	b.wg.Go(func() {
		defer b.pool.idle.Add(1)
		work()
	})
}

// wait lends this goroutine's place to others until the batch is done.
func (b *batch) wait() {
	if b.started {
		b.pool.idle.Add(1)
		b.wg.Wait()
		b.pool.idle.Add(-1)
		b.started = false
	}
}
