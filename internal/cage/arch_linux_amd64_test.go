package cage_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/cagetest"
)

func TestForeignArchitecture(t *testing.T) {
	asUser(t, func(w *world) {
		const base, start = 0x8048000, 52 + 32
		code := []byte{0xb8, 1, 0, 0, 0, 0x31, 0xdb, 0xcd, 0x80} // exit(0), for i386
		size := uint32(start + len(code))
		var program bytes.Buffer
		for _, part := range []any{
			elf.Header32{
				Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386),
				Version: 1, Entry: base + start, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1,
			},
			elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X), Align: 4096},
			code,
		} {
			w.check(binary.Write(&program, binary.LittleEndian, part))
		}
		w.check(os.WriteFile(w.path("work/i386"), program.Bytes(), 0o700))
		if err := exec.Command(w.path("work/i386")).Run(); err != nil {
			cagetest.Unavailable(w, "this kernel runs no 32-bit programs: %v", err)
		}
		if r := w.run(spec{}, "ulimit -c 0; exec ./i386"); r.status != 128+int(unix.SIGSYS) {
			w.Errorf("got %+v", r)
		}
	})
}
