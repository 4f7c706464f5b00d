package agent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// maxName bounds an id, a name or a path, which belay may keep.
const maxName = 4096

// maxValues bounds what decoding an event can cost, since a value takes many times
// its text in memory.
const maxValues = 2_000_000

// tooMany reports whether JSON holds more than about maxValues values.
func tooMany(data []byte) bool {
	n, inString := 0, false
	for i := 0; len(data) > maxValues && i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case !inString && (c == ',' || c == ':' || c == '['):
			n++
		}
	}
	return n > maxValues
}

// An object reads the members of a JSON object. Decoding into a struct would
// ignore the case of keys, so that "Command" could stand in for "command", which
// is what the agent runs. The first failure is kept in *err.
type object struct {
	members map[string]json.RawMessage
	err     *error
}

func parseObject(what string, data []byte, err *error) object {
	o := object{err: err}
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		o.fail("%s is not a JSON object", what)
	} else if bad := json.Unmarshal(data, &o.members); bad != nil {
		o.fail("%s is not valid JSON: %v", what, bad)
	}
	return o
}

func (o object) fail(format string, args ...any) {
	if *o.err == nil {
		*o.err = fmt.Errorf(format, args...)
	}
}

// text returns a string, or "" for one that is missing or null.
func (o object) text(key string) (s string) {
	if raw := o.members[key]; raw != nil && json.Unmarshal(raw, &s) != nil {
		o.fail("%s is not a string", key)
	}
	return s
}

// name is text for what is short.
func (o object) name(key string) string {
	s := o.text(key)
	if len(s) > maxName || strings.Contains(s, "\x00") {
		o.fail("%s is longer than %d bytes, or holds a NUL", key, maxName)
		return ""
	}
	return s
}

// required is name for what must be there.
func (o object) required(key string) string {
	s := o.name(key)
	if s == "" {
		o.fail("%s is missing", key)
	}
	return s
}

// names gathers the strings, and lists of strings, under several keys.
func (o object) names(keys ...string) (all []string) {
	for _, key := range keys {
		var list []string
		if raw := o.members[key]; raw == nil || json.Unmarshal(raw, &list) != nil {
			list = []string{o.name(key)}
		}
		if len(list) > maxName {
			o.fail("%s holds more than %d names", key, maxName)
			return nil
		}
		all = append(all, slices.DeleteFunc(list, func(s string) bool { return s == "" })...)
	}
	return all
}

func (o object) flag(key string) bool { return string(o.members[key]) == "true" }

// absolute returns a path as seen from dir. It leaves a leading ~ alone, since
// only the caller knows the home folder.
func absolute(dir, p string) string {
	if p == "~" || strings.HasPrefix(p, "~/") {
		return p
	} else if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(dir, p)
}
