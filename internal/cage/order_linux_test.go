package cage

import (
	"reflect"
	"testing"

	"github.com/belay-sh/belay/internal/cage/plan"
)

func FuzzOrder(f *testing.F) {
	f.Add((&order{steps: []plan.Step{{Op: plan.Bind, Path: "/\xff", Writable: true}}, args: []string{""}, ignored: 1 << 63}).encode())
	f.Add([]byte{0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := decodeOrder(data)
		if err != nil {
			return
		}
		if second, err := decodeOrder(first.encode()); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
