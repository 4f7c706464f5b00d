package wire

import (
	"encoding/json"
	"maps"
	"reflect"
	"testing"
)

// Members agrees with encoding/json on what is valid, and survives the rest.
func FuzzMembers(f *testing.F) {
	for _, seed := range []string{`{}`, ` [ ] `, `"[1]"`, `{"a":1, "\u0061" : [{"b":"}\\"}], "\"":"\\\",", "é":null}`, `[1,"]",[[]],{"a":{}}]`, `{"a`, `]{:`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fields, items := maps.Collect(Members(data)), []json.RawMessage{}
		for _, value := range Members(data) {
			items = append(items, value)
		}
		var object map[string]json.RawMessage
		array := []json.RawMessage{}
		if json.Unmarshal(data, &object) == nil && object != nil {
			if !reflect.DeepEqual(fields, object) {
				t.Errorf("got %s, want %s", fields, object)
			}
		} else if _ = json.Unmarshal(data, &array); json.Valid(data) && len(items)+len(array) > 0 && !reflect.DeepEqual(items, array) {
			t.Errorf("got %s, want %s", items, array)
		}
	})
}
