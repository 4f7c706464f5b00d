package textdiff

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// A Side is one version of a file.
type Side struct {
	// Mode is git's: 0o100644, 0o100755 or 0o120000. Zero means absent.
	Mode uint32
	// Data is the content, or the target of a symlink.
	Data []byte
}

const (
	modeFile       = 0o100644
	modeExecutable = 0o100755
	modeSymlink    = 0o120000
)

// WritePatch writes one file's part of a patch in git's format, which git apply
// takes forwards and in reverse. It writes nothing when the sides are equal.
// Unless binary is set, a binary file gets only a line that says it differs.
// The path is quoted where needed, but the lines of the file are written raw.
func WritePatch(w io.Writer, path string, old, new Side, binary bool) error {
	for _, side := range []*Side{&old, &new} {
		switch side.Mode {
		case 0:
			side.Data = nil
		case modeFile, modeExecutable, modeSymlink:
		default:
			return fmt.Errorf("write the patch for %q: git has no file mode %o", path, side.Mode)
		}
	}
	if old.Mode == new.Mode && bytes.Equal(old.Data, new.Data) {
		return nil
	}
	p := patchWriter{bufio.NewWriter(w)}
	if old.Mode != 0 && new.Mode != 0 && (old.Mode == modeSymlink) != (new.Mode == modeSymlink) {
		// The format has no way to say that a file changes its type.
		p.file(path, old, Side{}, binary)
		old = Side{}
	}
	p.file(path, old, new, binary)
	if err := p.out.Flush(); err != nil {
		return fmt.Errorf("write the patch for %q: %w", path, err)
	}
	return nil
}

// A patchWriter ignores errors, since out keeps the first one for Flush.
type patchWriter struct{ out *bufio.Writer }

func (p patchWriter) printf(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format, args...) }

func (p patchWriter) line(mark byte, text []byte) {
	_ = p.out.WriteByte(mark)
	_, _ = p.out.Write(text)
	if endsMidLine(text) {
		p.printf("\n\\ No newline at end of file\n")
	}
}

func (p patchWriter) file(path string, old, new Side, binary bool) {
	oldName, newName := quotePath("a/"+path), quotePath("b/"+path)
	p.printf("diff --git %s %s\n", oldName, newName)
	sameMode := ""
	switch {
	case old.Mode == 0:
		p.printf("new file mode %o\n", new.Mode)
		oldName = "/dev/null"
	case new.Mode == 0:
		p.printf("deleted file mode %o\n", old.Mode)
		newName = "/dev/null"
	case old.Mode != new.Mode:
		p.printf("old mode %o\nnew mode %o\n", old.Mode, new.Mode)
	default:
		sameMode = fmt.Sprintf(" %o", old.Mode)
	}
	oldID, newID := blobID(old), blobID(new)
	if oldID == newID {
		return
	}
	text := IsText(old.Data) && IsText(new.Data)
	if text || !binary {
		oldID, newID = oldID[:7], newID[:7]
	}
	p.printf("index %s..%s%s\n", oldID, newID, sameMode)

	switch {
	case len(old.Data) == 0 && len(new.Data) == 0:
	case text:
		p.printf("--- %s\n+++ %s\n", terminated(oldName), terminated(newName))
		p.hunks(old.Data, new.Data)
	case binary:
		p.printf("GIT binary patch\n")
		p.literal(new.Data)
		p.literal(old.Data)
	default:
		p.printf("Binary files %s and %s differ\n", oldName, newName)
	}
}

func blobID(side Side) string {
	if side.Mode == 0 {
		return strings.Repeat("0", 2*sha1.Size)
	}
	h := sha1.New()
	h.Write(fmt.Appendf(nil, "blob %d\x00", len(side.Data)))
	h.Write(side.Data)
	return hex.EncodeToString(h.Sum(nil))
}

// quotePath quotes as git does by default, leaving only printable ASCII raw.
func quotePath(path string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var quoted []byte
	for _, c := range []byte(path) {
		switch i := strings.IndexByte(special, c); {
		case i >= 0:
			quoted = append(quoted, '\\', letters[i])
		case c < ' ' || c > '~':
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		default:
			quoted = append(quoted, c)
		}
	}
	if len(quoted) == len(path) {
		return path
	}
	return `"` + string(quoted) + `"`
}

// terminated marks the end of a name that holds a space, which would otherwise
// be taken for the start of a timestamp.
func terminated(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

const contextLines = 3

func (p patchWriter) hunks(old, new []byte) {
	var done hunk
	oldLine, newLine := 0, 0
	for hunks := diff(old, new); len(hunks) > 0; {
		n := 1
		for n < len(hunks) && countLines(old[hunks[n-1].old.end:hunks[n].old.start]) <= 2*contextLines {
			n++
		}
		shown := withContext(join(hunks[0], hunks[n-1]), old)
		skipped := countLines(old[done.old.end:shown.old.start])
		oldCount, newCount := countLines(shown.old.of(old)), countLines(shown.new.of(new))
		p.printf("@@ -%s +%s @@\n", lineRange(oldLine+skipped, oldCount), lineRange(newLine+skipped, newCount))
		at := shown.old.start
		for _, h := range hunks[:n] {
			p.lines(' ', old[at:h.old.start])
			p.lines('-', h.old.of(old))
			p.lines('+', h.new.of(new))
			at = h.old.end
		}
		p.lines(' ', old[at:shown.old.end])
		oldLine, newLine = oldLine+skipped+oldCount, newLine+skipped+newCount
		done, hunks = shown, hunks[n:]
	}
}

func (p patchWriter) lines(mark byte, text []byte) {
	for line := range bytes.Lines(text) {
		p.line(mark, line)
	}
}

func withContext(h hunk, old []byte) hunk {
	start, end := h.old.start, h.old.end
	for range contextLines {
		start = bytes.LastIndexByte(old[:max(start-1, 0)], '\n') + 1
		end += lineLen(old[end:])
	}
	return hunk{span{start, end}, span{h.new.start + start - h.old.start, h.new.end + end - h.old.end}}
}

// lineRange writes the count lines that follow the first skipped ones.
func lineRange(skipped, count int) string {
	switch count {
	case 0:
		return fmt.Sprintf("%d,0", skipped)
	case 1:
		return strconv.Itoa(skipped + 1)
	}
	return fmt.Sprintf("%d,%d", skipped+1, count)
}
