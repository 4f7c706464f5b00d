package wire

import (
	"math"
	"reflect"
	"testing"
	"time"
)

type inner struct {
	Name string
	Hash [2]byte
}

type sample struct {
	Number   int64
	Flag     bool
	At, Zero time.Time
	List     []inner
	Set, Nil *inner
}

func FuzzValue(f *testing.F) {
	want := sample{math.MinInt64, true, time.Unix(5, 6), time.Time{}, []inner{{"not \xff UTF-8", [2]byte{1, 255}}}, &inner{}, nil}
	var got sample
	if err := ReadValue(AppendValue(nil, &want), &got); err != nil || !reflect.DeepEqual(got, want) {
		f.Fatalf("got %+v, %v", got, err)
	}
	f.Add(AppendValue(nil, &want))
	f.Add([]byte{0x80, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second sample
		if ReadValue(data, &first) != nil {
			return
		}
		if err := ReadValue(AppendValue(nil, &first), &second); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}

func TestShapeTellsTypesApart(t *testing.T) {
	type renamed struct {
		Label string
		Hash  [2]byte
	}
	if Shape[[]inner]() == Shape[[]renamed]() || Shape[inner]() == Shape[*inner]() {
		t.Error("two types have one shape")
	}
}

func TestReaderRefuses(t *testing.T) {
	for name, data := range map[string][]byte{"nothing": {}, "a padded length": {0x81, 0, 'x'}, "a length past the end": {2, 'x'}} {
		r := NewReader(data)
		if text := r.Text(); r.Err() == nil || text != "" {
			t.Errorf("%s was read as %q", name, text)
		}
	}
}
