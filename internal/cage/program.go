package cage

import (
	"strings"

	"golang.org/x/sys/unix"
)

// findProgram returns the file that name stands for. With an error it returns
// the one that would have, had it been executable.
func findProgram(name, search string) (string, error) {
	var st unix.Stat_t
	if strings.Contains(name, "/") {
		if err := unix.Stat(name, &st); err != nil {
			return "", err
		}
		return name, nil
	}
	found, err := "", unix.ENOENT
	for _, file := range candidates(name, search) {
		if unix.Stat(file, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		if unix.Access(file, unix.X_OK) == nil {
			return file, nil
		}
		if found == "" {
			found, err = file, unix.EACCES
		}
	}
	return found, err
}

func firstLine(name string) (string, bool) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer closeAll(fd)
	buf := make([]byte, 256)
	n, err := unix.Read(fd, buf)
	line, _, _ := strings.Cut(string(buf[:max(n, 0)]), "\n")
	return line, err == nil
}

// candidates returns the files that a command's name may stand for, in order.
func candidates(name, search string) []string {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	var files []string
	for dir := range strings.SplitSeq(search, ":") {
		if dir == "" {
			dir = "."
		}
		files = append(files, dir+"/"+name)
	}
	return files
}
