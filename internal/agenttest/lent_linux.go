package agenttest

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
)

// ShowKeys is a command that prints the key or its placeholder, whichever it has.
const ShowKeys = `env | grep -oE 'belay-placeholder-[a-z]+|sk-dummy-[a-z-]+' | sed 's/^/found:/'`

// LendKey moves the model to HTTPS, where only belay trusts it, and writes the agent's
// settings anew. The script must run [ShowKeys]. At the end of the test, the model
// must have got the key with each request, and the cage must have had only the placeholder.
func (p *Project) LendKey() {
	p.Helper()
	var keyed, unkeyed atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if header := fmt.Sprint(r.Header); strings.Contains(header, Key) && !strings.Contains(header, "belay-placeholder") {
			keyed.Add(1)
		} else if r.Method == http.MethodPost {
			unkeyed.Add(1)
		}
		p.Model.Mux.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	plain := p.Model.URL
	p.Model.URL, p.Agent = server.URL, Named(p.Agent.Name, server.URL)
	for i, entry := range p.Env {
		p.Env[i] = strings.ReplaceAll(entry, plain, server.URL)
	}
	for name, content := range p.Agent.Files {
		p.Write("../"+name, content)
	}
	// belay reads this variable, and no agent does.
	p.Write("../model.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	p.Env = append(p.Env, "PIP_CERT="+p.Home+"/model.pem")
	p.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		if keyed.Load() == 0 || unkeyed.Load() > 0 {
			p.Errorf("the model got %d requests with the key, and %d without", keyed.Load(), unkeyed.Load())
		}
		told := func(text string) bool {
			return slices.ContainsFunc(p.Model.Requests(), func(r Request) bool { return r.Has(text) })
		}
		if placeholder, key := told("found:belay-placeholder-"), told(Key); !placeholder || key {
			p.Errorf("the cage had the placeholder: %t; the key: %t", placeholder, key)
		}
	})
}
