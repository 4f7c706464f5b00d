package builtin

import (
	"strings"

	"github.com/belay-sh/belay/internal/guard/shell"
)

// producers write where an option or their last operand says, though that is not
// all that they are for.
const producers = "sort shuf iconv gpg openssl unzip 7z 7za zip patch qemu-img"

func (j *judge) produce() {
	if rehearsal(j.c) {
		return
	}
	var files []shell.Word
	switch args := j.c.Args(); j.c.Program {
	case "openssl":
		files = shell.Parse(args, "-out -keyout").Values("-out -keyout")
	case "unzip":
		if o := shell.Parse(args, "-d -P"); !o.Has("-l -t -p -c -v -z -Z -h") {
			j.unpack(o.Value("-d"))
		}
	case "7z", "7za":
		if o := shell.Parse(args, "-o -p"); shell.Listed("x e", o.Operand(0)) {
			j.unpack(o.Value("-o"))
		}
	case "zip":
		if o := shell.Parse(args, "-x -i -P"); o.Has("-m --move") {
			for _, w := range o.From(1) {
				j.delete(w, o.Has("-r --recurse-paths"))
			}
		}
	case "patch":
		if o := shell.Parse(args, "-p -i -d -o -r -F -B -z --input --directory --output"); len(o.Operands) > 0 && !o.Has("-o --output") {
			j.write(o.Operands[0], edits)
		}
	case "qemu-img":
		if o := shell.Parse(args, "-f -O -o -t -T -S -m -B -F"); o.Operand(0) == "convert" {
			files = o.Operands[len(o.Operands)-1:]
		}
	default:
		files = shell.Parse(args, "-o --output -t -k -f").Values("-o --output")
	}
	for _, w := range files {
		j.write(w, replaces)
	}
}

// unpack judges files of unknown names that are put in dir, or else in the working folder.
func (j *judge) unpack(dir shell.Word) {
	if dir.Value == "" {
		dir.Value = "."
	}
	j.write(dir.With(dir.Value+"/"+shell.Unknown), edits)
}

func (j *judge) tar() {
	args := j.c.Args()
	o := shell.Parse(args, "-f --file -C --directory --exclude")
	if o.Has("--remove-files") {
		for _, w := range o.Operands {
			j.delete(w, true)
		}
	}
	// The first argument may be a cluster of options without its dash.
	extracts := o.Has("-x --extract --get") || len(args) > 0 && !strings.HasPrefix(args[0].Value, "-") && strings.Contains(args[0].Value, "x")
	if extracts && !o.Has("-O --to-stdout --help") {
		j.unpack(o.Value("-C --directory"))
	}
}
