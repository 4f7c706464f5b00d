package proxy

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/credential"
)

func FuzzTakeCredentials(f *testing.F) {
	f.Add("Bearer "+placeholder, "a=b&access_token="+placeholder)
	f.Add("Basic dTpw", "a=b;Access%5Ftoken[]=x")
	f.Add(`Token token="`+placeholder+`"`, "_method=PUT")
	f.Fuzz(func(t *testing.T, authorization, query string) {
		x := &exchange{
			client: &client{site: &site{loans: []*credential.Loan{{Name: "api", Placeholder: placeholder}}}},
			in:     &http.Request{Header: http.Header{"Authorization": {authorization}}},
		}
		x.Query = query
		presented, err := x.takeCredentials()
		if err != nil {
			return
		}
		if len(x.in.Header) > 0 || len(presented) > 1 || len(presented) == 1 && presented[0] != placeholder {
			t.Fatalf("%q is presented, and %q is sent", presented, x.in.Header)
		}
		sent, _ := url.ParseQuery(strings.ReplaceAll(x.Query, ";", "&"))
		for name := range sent {
			if strings.EqualFold(name, "access_token") || name == "_method" {
				t.Fatalf("%q is sent", x.Query)
			}
		}
	})
}
